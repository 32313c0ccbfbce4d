"""The usual way to embed images: timm, its own transform, a DataLoader and eager float32.

Usage: `python -m peer_embedding MODEL DIRECTORY OUTPUT.npy`. The rows are in sorted path order.
"""

import os
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

MODELS = {
    "timm/resnet18.a1_in1k": ("resnet18.a1_in1k", {}, {}),
    "dinov2-small": (
        "vit_small_patch14_dinov2.lvd142m",
        {"img_size": 224},
        {"input_size": (3, 224, 224), "crop_pct": 0.875},
    ),
}
"""For PAS's name of each model: timm's name, its arguments, and those of its transform."""


class ImageDataset(Dataset[torch.Tensor]):
    def __init__(self, directory: Path, options: dict[str, object]) -> None:
        self.paths = sorted(map(str, directory.rglob("*.jpg")))
        self.transform = timm.data.create_transform(**options)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


@torch.inference_mode()
def main() -> None:
    name, arguments, options = MODELS[sys.argv[1]]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(name, pretrained=True, num_classes=0, **arguments).eval().to(device)
    dataset = ImageDataset(Path(sys.argv[2]), timm.data.resolve_model_data_config(model) | options)
    worker_count = len(os.sched_getaffinity(0))
    loader = DataLoader(dataset, 32, num_workers=worker_count, multiprocessing_context="fork")
    np.save(sys.argv[3], torch.cat([model(images.to(device)).cpu() for images in loader]))


if __name__ == "__main__":
    main()
