"""Each image passes through a network once."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import pas_train
from pas_store import PasError, Store
from pas_store.images import inspection
from pas_train.cli import app
from pas_train.embedding import cache, inference, storing
from train_fixtures import embed_images, run_torchrun

# Logs the name of each file that a process reads. KILL_AFTER kills it at that save.
LOGGING_SCRIPT = """
import os, signal, sys
from pas_store.images import decode, inspection
from pas_train import embed
from pas_train.embedding import cache, inference

read_content, save_parts, save_count = decode.read_content, cache.FeatureCache._save_parts, 0

def log_read(path):
    with open(f"read-{os.environ.get('RANK')}.log", "a") as log:
        log.write(path + "\\n")
    return read_content(path)

def save_and_kill(*arguments):
    global save_count
    if (save_count := save_count + 1) > int(os.environ.get("KILL_AFTER", 1000)):
        os.kill(os.getpid(), signal.SIGKILL)
    return save_parts(*arguments)

decode.read_content = inspection.read_content = log_read
cache.FeatureCache._save_parts, cache._SAVE_INTERVAL_SECONDS = save_and_kill, 0
inference._PIXELS_PER_BATCH = {"cpu": 0, "cuda": 0}
embed(sys.argv[1], "script.zarr", queries="photos", bf16=False)
"""


def write_photo(name, seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), np.uint8)
    Image.fromarray(pixels).save(Path("photos", name))


@pytest.fixture
def embed_photos(timm_directory, decoded_counts):
    """Embeds 20 files of equal size into a new store, and returns the embeddings by file name."""
    Path("photos").mkdir()
    for index in range(20):
        write_photo(f"{index:02}.bmp", index)

    def embed_into_new_store(**options):
        decoded_counts.clear()
        path = f"{len(list(Path().glob('*.zarr')))}.zarr"
        stored = embed_images(timm_directory, path, queries="photos", **options)
        names = [Path(path).name for path in stored.store.ids("query")]
        return dict(zip(names, stored.raw("query"), strict=True))

    return embed_into_new_store


def assert_same_embeddings(actual, expected):
    assert list(actual) == list(expected)
    np.testing.assert_allclose([*actual.values()], [*expected.values()], rtol=1e-4, atol=1e-5)


def test_only_new_content_is_decoded_and_embedded(embed_photos, decoded_counts, monkeypatch):
    first = embed_photos()
    assert sum(decoded_counts) == 20
    status = Path("photos/00.bmp").stat()
    write_photo("00.bmp", 100)
    os.utime("photos/00.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert Path("photos/00.bmp").stat().st_size == status.st_size
    Path("photos/01.bmp").rename("photos/renamed.bmp")
    write_photo("new.bmp", 101)
    shutil.copy("photos/new.bmp", "photos/copy.bmp")
    inspected, decode = [], inspection.decode_and_identify
    monkeypatch.setattr(
        inspection, "decode_and_identify", lambda *a: inspected.extend(a[0]) or decode(*a)
    )
    second = embed_photos()
    assert sum(decoded_counts) == 2
    assert {Path(path).name for path in inspected} == {"00.bmp", "new.bmp", "copy.bmp"}
    np.testing.assert_equal(second["renamed.bmp"], first["01.bmp"])
    pas_train.clear_cache()
    assert_same_embeddings(second, embed_photos())
    assert sum(decoded_counts) == 21


def test_another_model_does_not_use_the_cached_embeddings(embed_photos, decoded_counts):
    embed_photos()
    embed_photos(image_size=16)
    assert sum(decoded_counts) == 20


@pytest.mark.parametrize("is_truncated", [False, True])
def test_damaged_cache_is_recomputed(embed_photos, decoded_counts, is_truncated):
    expected = embed_photos()
    for path in Path("cache").rglob("*.sqlite"):
        content = bytearray(path.read_bytes())
        content[-20] ^= 1
        path.write_bytes(content[:5000] if is_truncated else content)
    assert_same_embeddings(embed_photos(), expected)
    assert sum(decoded_counts) == (20 if is_truncated else 1)


def test_cache_cleared_during_a_run_is_refilled(embed_photos, monkeypatch):
    expected, decode = embed_photos(), storing.decode_images
    write_photo("new.bmp", 100)

    def clear_and_decode(*arguments):
        monkeypatch.setattr(storing, "decode_images", decode)
        pas_train.clear_cache()
        return decode(*arguments)

    monkeypatch.setattr(storing, "decode_images", clear_and_decode)
    actual = embed_photos()
    del actual["new.bmp"]
    assert_same_embeddings(actual, expected)


def test_file_modified_after_hashing_is_not_cached(embed_photos, monkeypatch):
    format_summary = sys.modules[pas_train.embed.__module__].format_summary
    monkeypatch.setattr(
        "pas_train.embedding.embed.format_summary",
        lambda split: write_photo("03.bmp", 100) or format_summary(split),
    )
    with pytest.raises(PasError, match=r"03\.bmp cannot be read \(it was modified"):
        embed_photos()


def test_no_bf16_never_reuses_bf16_features(embed_photos, decoded_counts, timm_directory):
    rounded = embed_photos(bf16=True)
    with pytest.raises(PasError, match="different representation"):
        embed_images(timm_directory, "0.zarr", queries="photos", bf16=False)
    exact = embed_photos(bf16=False)
    assert sum(decoded_counts) == 20
    stored = [Store(f"{index}.zarr")["tiny"] for index in range(2)]
    assert [item.provenance.details["bf16"] for item in stored] == [True, False]
    assert stored[0].model_digest == stored[1].model_digest
    assert np.vecdot(*(item.embeddings("query") for item in stored)).min() > 0.999
    assert not np.array_equal(rounded["00.bmp"], exact["00.bmp"])


def test_embed_resumes_after_sigkill(embed_photos, decoded_counts, timm_directory):
    command = [sys.executable, "-c", LOGGING_SCRIPT, timm_directory]
    process = subprocess.run(command, env=os.environ | {"KILL_AFTER": "2"}, capture_output=True)
    assert process.returncode == -signal.SIGKILL
    resumed = embed_photos()
    assert sum(decoded_counts) == 20 - 2 * 8
    pas_train.clear_cache()
    assert_same_embeddings(resumed, embed_photos())


def test_torchrun_processes_read_only_their_own_files(embed_photos, timm_directory):
    Path("script.py").write_text(LOGGING_SCRIPT)
    process = run_torchrun("script.py", timm_directory)
    assert process.returncode == 0, process.stderr
    # Each file is read to hash it, to identify it, and to embed it.
    read_counts = [len(Path(f"read-{rank}.log").read_text().splitlines()) for rank in (0, 1)]
    assert read_counts == [3 * 10, 3 * 10]
    pas_train.clear_cache()
    expected = list(embed_photos(bf16=False).values())
    np.testing.assert_allclose(Store("script.zarr")["tiny"].raw("query"), expected, 1e-4, 1e-5)


def test_fit_resumes_its_final_embedding(fit, monkeypatch):
    expected = fit("baseline", features="expected.zarr")
    monkeypatch.setattr(cache, "_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(inference, "_PIXELS_PER_BATCH", {"cpu": 0, "cuda": 0})
    saved_counts, save_parts = [], cache.FeatureCache._save_parts

    def save_and_interrupt(self, parts):
        saved_counts.append(len(parts[0][0]))
        has_records = save_parts(self, parts)
        if len(saved_counts) == 3:
            raise KeyboardInterrupt
        return has_records

    monkeypatch.setattr(cache.FeatureCache, "_save_parts", save_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit("baseline")
    actual = fit("baseline")
    assert sum(saved_counts) == sum(actual.store.splits.values())
    np.testing.assert_allclose(actual.raw("base"), expected.raw("base"), atol=1e-5)
    assert not list(Path("store.zarr.models").rglob("*.sqlite*"))


def test_cache_command_shows_and_clears_only_cached_data(embed_photos):
    embed_photos()
    (user_file := Path("cache/images/holiday/1.jpg")).parent.mkdir(parents=True)
    user_file.write_text("1")
    size = next(Path("cache/embeddings").iterdir()).stat().st_size
    assert pas_train.measure_cache()["embeddings"] == size
    assert f"{size / 1000:.1f} kB" in CliRunner().invoke(app, ["cache"]).stdout
    assert CliRunner().invoke(app, ["cache", "--clear"]).exit_code == 0
    assert [path for path in Path("cache").rglob("*") if path.is_file()] == [user_file]
