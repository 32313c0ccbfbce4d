import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import timm
import torch

import pas_train
from train_fixtures import ADAPTER_RECIPE, embed_images

STANDALONE_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["pas_train", "pas_store", "timm"]))
import numpy, torch
from PIL import Image

programs = [torch.export.load(f"{name}.pt2").module() for name in ("own", "adapted")]
images = [torch.tensor(numpy.array(Image.open(file)))[None] for file in sys.argv[1:]]
images.append(images[0].repeat(3, 1, 1, 1))
actual = [torch.cat(list(map(program, images))) for program in programs]
torch.save(actual, "actual.pt")
"""


def test_exported_program_gives_same_embeddings_without_pas(timm_directory, fit, photo_files):
    fit("baseline", name="own")
    fit("baseline", name="adapted", backbone=timm_directory, recipe=ADAPTER_RECIPE)
    for name in ("own", "adapted"):
        pas_train.export_model(name, f"{name}.pt2")
    subprocess.run([sys.executable, "-c", STANDALONE_SCRIPT, *photo_files], check=True)
    for name, actual in zip(("own", "adapted"), torch.load("actual.pt"), strict=True):
        expected = embed_images(name).embeddings("query")[[0, 1, 2, 3, 0, 0, 0]]
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_exported_program_holds_no_absolute_path(timm_directory):
    pas_train.export_model(timm_directory, "model.pt2")
    content = Path("model.pt2").read_bytes()
    for directory in (Path(pas_train.__file__).parent, Path(timm.__file__).parent, timm_directory):
        assert os.fsencode(directory) not in content
