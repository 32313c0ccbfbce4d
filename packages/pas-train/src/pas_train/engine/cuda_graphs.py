"""Replays a training step as one CUDA graph.

Launching a small network's kernels one by one takes several times as long as running them.
"""

from collections.abc import Callable

import torch
from torch import Tensor

# These steps create the optimizer's state, select cuDNN's kernels and compile.
_EAGER_STEP_COUNT = 3


class GraphedStep:
    """Calls `step`, and later replays it. It must keep all that varies between calls in tensors."""

    def __init__(self, step: Callable[..., None]) -> None:
        self._step, self._call_count = step, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> None:
        self._call_count += 1
        if self._call_count <= _EAGER_STEP_COUNT:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(*inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if not self._inputs:
            self._inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._step(*self._inputs)
        for static_input, tensor in zip(self._inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
