import base64
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from pas_eval.report import thumbnails
from pas_eval.report.thumbnails import ImageLocator
from pas_store.reader import open_store
from pas_store.utils.errors import PasError


def write_image(name, size=(8, 8), **options):
    (path := Path(name).absolute()).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, "red").save(path, **options)
    return path


def decode_uri(uri):
    header, content = uri.split(",")
    assert header == "data:image/jpeg;base64"
    return Image.open(io.BytesIO(base64.b64decode(content)), formats=["JPEG"])


@pytest.mark.parametrize("directory", [".", "photos", "stores/photos"])
def test_default_directories_are_searched(create_locator, directory):
    path = write_image(f"{directory}/Apple/a.png")
    assert create_locator().find_files(["Apple/a.png"]) == {"Apple/a.png": path}


@pytest.mark.parametrize("directories", [("photos", "extra"), ("extra", "photos")])
def test_prefix_selects_among_equal_relative_paths(create_locator, directories):
    expected = {"a.png": write_image("photos/a.png"), "coarse:a.png": write_image("extra/a.png")}
    assert create_locator(*directories).find_files(expected) == expected


def test_directory_with_most_ids_of_a_prefix_is_preferred(create_locator):
    write_image("coarse/a.png")
    expected = {f"novel:{name}": write_image(f"novel/{name}") for name in ("a.png", "b.png")}
    assert create_locator("coarse", "novel").find_files(expected) == expected


def test_prefixed_id_is_not_searched_in_the_default_data_directory(create_locator):
    write_image("photos/a.png")
    assert create_locator().find_files(["coarse:a.png"]) == {}


def test_ids_cannot_leave_the_directories_except_by_absolute_path_or_link(create_locator):
    outside_path, inside_path = write_image("private/a.png"), write_image("photos/b.png")
    Path("photos/link").symlink_to(outside_path.parent)
    expected = {
        str(outside_path): outside_path,
        "link/a.png": Path("photos/link/a.png").absolute(),
        "../photos/b.png": inside_path,
    }
    rejected_ids = ["../private/a.png", "coarse:../private/a.png", "link/../private/a.png"]
    rejected_ids += ["", "link", "a\0", "a" * 5000]
    assert create_locator("photos").find_files([*expected, *rejected_ids]) == expected


def test_source_name_cannot_select_another_directory(create_locator, monkeypatch):
    path = write_image("a.png")
    Path("project").mkdir()
    monkeypatch.chdir("project")
    for name in ("..", "x/../..", str(path.parent), None):
        assert create_locator(name=name).find_files(["a.png"]) == {}


def test_missing_directory_is_rejected(store):
    with pytest.raises(PasError, match=r"no directory at absent\. Check --images"):
        ImageLocator(open_store(store), ["absent"])


def test_missing_pillow_names_the_extra(create_locator, monkeypatch):
    monkeypatch.setattr(thumbnails, "find_spec", lambda name: None)
    with pytest.raises(PasError, match=r"pas-eval\[images\]"):
        create_locator()


def test_images_are_upright_uncropped_and_without_metadata(create_locator, caplog):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    for name in ("large.jpg", "small.jpg"):
        write_image(name, (1600, 800), exif=exif, comment="private")
    uris = create_locator().encode_images(["large.jpg"], ["small.jpg", "large.jpg"])
    images = {key: decode_uri(uri) for key, uri in uris.items()}
    sizes = {key: image.size for key, image in images.items()}
    assert sizes == {"large.jpg": (640, 1280), "small.jpg": (200, 400)}
    assert not {"exif", "comment"} & images["large.jpg"].info.keys()
    assert not caplog.messages


def test_images_shrink_to_the_page_budget_but_not_below_the_minimum(create_locator, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(300, 1200, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("noise.bmp")
    monkeypatch.setattr(thumbnails, "_PAGE_JPEG_BYTES", 120_000)
    uri = create_locator().encode_images(["noise.bmp"], [])["noise.bmp"]
    assert len(uri) * 3 / 4 <= 120_000
    assert 640 < decode_uri(uri).width < 1200
    monkeypatch.setattr(thumbnails, "_PAGE_JPEG_BYTES", 1)
    assert decode_uri(create_locator().encode_images(["noise.bmp"], [])["noise.bmp"]).width == 640


def test_one_warning_counts_missing_and_unreadable_images(create_locator, caplog):
    write_image("a.png")
    Path("text.png").write_text("Not an image.")
    uris = create_locator().encode_images(["a.png", "text.png"], ["absent.png", "absent.png"])
    assert list(uris) == ["a.png"]
    (message,) = caplog.messages
    assert message.startswith("2 of 3 photos are missing or unreadable")
    assert "--images" in message
