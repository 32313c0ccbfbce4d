"""The built-in data: distorted characters, with the script as parent and the character as class."""

import unicodedata
from pathlib import Path

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional

from pas_store.images.decode import DecodedImages
from pas_store.taxonomy import ClassPath
from pas_train.data.images import LabelledImages
from pas_train.data.transforms import Shift

SIZE = 24
CLASSES_PER_SCRIPT = 7
IMAGES_PER_CLASS = 80

# The first and last code point of a range of plain letters that both fonts contain.
_CODE_POINT_RANGES = {
    "Arabic": (0x0627, 0x063A),
    "Armenian": (0x0561, 0x0586),
    "Canadian syllabics": (0x146B, 0x14BA),
    "Cyrillic": (0x0430, 0x044F),
    "Georgian": (0x10D0, 0x10F0),
    "Greek": (0x03B1, 0x03C9),
    "Hebrew": (0x05D0, 0x05EA),
    "Lao": (0x0E99, 0x0E9F),
    "Latin": (0x0061, 0x007A),
    "NKo": (0x07CA, 0x07E7),
    "Old Italic": (0x10300, 0x1031E),
    "Tifinagh": (0x2D30, 0x2D65),
}
_FONTS = ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf")
_CANVAS_SIZE = 2 * SIZE


def generate_glyphs(seed: int = 0) -> LabelledImages:
    """Generate 12 scripts of 7 characters, with 80 images each, deterministically from `seed`."""
    generator = torch.Generator().manual_seed(seed)
    font_directory = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [
        ImageFont.truetype(font_directory / name, 64, layout_engine=ImageFont.Layout.BASIC)
        for name in _FONTS
    ]
    ids, pixels = [], []
    classes: list[ClassPath] = []
    used_shapes: set[bytes] = set()
    for script, (first, last) in _CODE_POINT_RANGES.items():
        letters = iter((first + torch.randperm(last - first + 1, generator=generator)).tolist())
        for _ in range(CLASSES_PER_SCRIPT):
            # Latin, Greek and Cyrillic share shapes, and no two classes may have the same glyph.
            letter = next(
                candidate
                for candidate in map(chr, letters)
                if _render_letter(candidate, fonts[0]).tobytes() not in used_shapes
            )
            rendered = np.stack([_render_letter(letter, font) for font in fonts])
            used_shapes.add(rendered[0].tobytes())
            name = unicodedata.name(letter).lower()
            ids += [f"{script}/{name}/{index:02}" for index in range(IMAGES_PER_CLASS)]
            classes += [(script, name)] * IMAGES_PER_CLASS
            font_indices = torch.arange(IMAGES_PER_CLASS) % len(fonts)
            pixels.append(
                _distort_images(torch.from_numpy(rendered)[font_indices, None] / 255, generator)
            )
    decoded = DecodedImages.from_pixels(torch.cat(pixels).permute(0, 2, 3, 1).numpy())
    return LabelledImages("glyphs", ids, classes, decoded, Shift(SIZE))


def _render_letter(letter: str, font: ImageFont.FreeTypeFont) -> np.ndarray:
    """Render `letter` in white, centred, with its longer side at 70% of the canvas."""
    canvas = Image.new("L", (192, 192))
    ImageDraw.Draw(canvas).text((96, 96), letter, fill=255, font=font, anchor="mm")
    left, top, right, bottom = canvas.getbbox() or (0, 0, 1, 1)
    x, y, half_side = (left + right) / 2, (top + bottom) / 2, max(right - left, bottom - top) / 1.4
    box = (x - half_side, y - half_side, x + half_side, y + half_side)
    return np.asarray(canvas.resize((_CANVAS_SIZE, _CANVAS_SIZE), Image.Resampling.BILINEAR, box))


def _distort_images(rendered: Tensor, generator: torch.Generator) -> Tensor:
    """Warp each (1, canvas, canvas) image by an affine map and a smooth field, then add noise."""

    def draw_uniform(*shape: int) -> Tensor:
        return 2 * torch.rand(len(rendered), *shape, generator=generator) - 1

    angle = 0.45 * draw_uniform()
    rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    linear = rotation @ (torch.eye(2) + 0.25 * draw_uniform(2, 2))
    affine = torch.cat([linear, 0.15 * draw_uniform(2, 1)], 2)
    grid = functional.affine_grid(affine, list(rendered.shape), align_corners=False)
    field = functional.interpolate(0.12 * draw_uniform(2, 5, 5), _CANVAS_SIZE, mode="bicubic")
    warped = functional.grid_sample(rendered, grid + field.permute(0, 2, 3, 1), align_corners=False)
    downsampled = functional.avg_pool2d(warped, _CANVAS_SIZE // SIZE)
    noisy = downsampled + 0.2 * torch.randn(downsampled.shape, generator=generator)
    return (255 * noisy.clamp(0, 1)).round().to(torch.uint8)
