import numpy as np
import pytest
import torch

from pas_train.sampling.batch_loader import BatchLoader
from synthetic_images import create_images


@pytest.mark.parametrize("resident", [False, True])
def test_resident_and_streamed_batches_have_requested_rows(resident):
    pixels, selected_rows = create_images().decoded.pixels, np.arange(140, 0, -2)
    rows = torch.randint(len(selected_rows), (30, 7))
    actual = torch.stack(
        list(BatchLoader(pixels, selected_rows, torch.device("cpu"), resident).load_batches(rows))
    )
    np.testing.assert_equal(actual.numpy(), pixels[selected_rows[rows]])
