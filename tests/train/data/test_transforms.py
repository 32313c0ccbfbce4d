from dataclasses import replace

import torch
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as transforms

from pas_train import RECIPES
from pas_train.data.transforms import (
    Distortion,
    ResizedCrop,
    Shift,
    adapt_augmentation,
    compute_relative_area,
)


def test_shift_matches_torchvision():
    images = torch.randint(256, (4, 16, 16, 3), dtype=torch.uint8)
    draws = torch.tensor([[0, 0, 0], [4, 1, 0], [2, 2, 1], [3, 4, 1]])
    for image, (*corner, flip), crop in zip(
        images, draws.tolist(), Shift(16)(images, draws), strict=True
    ):
        expected = transforms.crop(transforms.pad(image.permute(2, 0, 1), 2), *corner, 16, 16)
        assert torch.equal(crop.permute(2, 0, 1), transforms.hflip(expected) if flip else expected)
    drawn = [Shift(32, flip).draw((999,), torch.Generator()) for flip in (False, True)]
    assert [value.max(0).values.tolist() for value in drawn] == [[8, 8, 0], [8, 8, 1]]


def test_resized_crop_matches_torchvision():
    images = torch.randint(256, (1, 20, 20, 3), dtype=torch.uint8)
    actual = ResizedCrop(16)(images, torch.tensor([[-0.5, 0.6, -0.1, 0.2]]))[0].permute(2, 0, 1)
    expected = transforms.resized_crop(images[0].permute(2, 0, 1).float(), 6, 4, 12, 10, [16, 16])
    torch.testing.assert_close(
        actual[:, 1:-1, 1:-1], expected.flip(2)[:, 1:-1, 1:-1], atol=0.01, rtol=0
    )

    torch.manual_seed(0)
    actual = ResizedCrop(84).draw((4000,), torch.default_generator)
    boxes = [
        RandomResizedCrop.get_params(torch.empty(1, 999, 999), [0.08, 1], [3 / 4, 4 / 3])
        for _ in actual
    ]
    top, _, height, width = torch.tensor(boxes).T / 999
    for actual_values, expected in [
        (actual[:, 0].abs(), width),
        (actual[:, 1], height),
        (actual[:, 3], 2 * top + height - 1),
    ]:
        assert ks_2samp(actual_values, expected).pvalue > 1e-3
    assert 0.45 < (actual[:, 0] < 0).float().mean() < 0.55


def test_distortion_shifts_without_blur_and_scales_colours():
    images = torch.randint(50, 150, (200, 32, 32, 3), dtype=torch.uint8)
    draws = (distortion := Distortion(32, True, 1, 0)).draw((200,), torch.Generator())
    assert set((16 * draws[:, 2:4]).flatten().tolist()) == {-2, -1, 0, 1, 2}
    assert set(draws[:, 0].tolist()) == {-1, 1}
    actual = distortion(images[:1], torch.tensor([[1, 1, 2 / 16, 0, 1, 1, 1]]))
    torch.testing.assert_close(actual[:, :, :30], images[:1, :, 2:].float(), atol=1e-3, rtol=0)

    grey = images[:1].float().mean(3, keepdim=True)
    for factors, expected in [
        ((0, 1, 1), grey.expand(1, 32, 32, 3)),
        ((1, 0, 1), grey.mean().expand(1, 32, 32, 3)),
        ((1, 1, 2), (2.0 * images[:1]).clamp(max=255)),
    ]:
        actual = Distortion(32, True, 1, 0.3)(images[:1], torch.tensor([[1.0, 1, 0, 0, *factors]]))
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


def test_image_sizes_grow_to_the_full_size():
    recipe = replace(RECIPES["small"], epochs=6, image_scales=(0.25, 0.75, 0.75))
    actual = [adapt_augmentation(Shift(32), recipe, epoch).size for epoch in range(6)]
    assert actual == [16, 16, 24, 24, 24, 32]
    assert adapt_augmentation(Shift(24), recipe, 0).size == 24
    assert [compute_relative_area(Shift(side), recipe, 0) for side in (24, 32)] == [1, 0.25]
    assert not adapt_augmentation(Shift(32), recipe, 0).flip
    assert adapt_augmentation(Shift(32), RECIPES["small"], 0) == Shift(32)
