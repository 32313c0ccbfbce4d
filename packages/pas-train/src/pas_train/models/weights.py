"""Loads a file of weights into a timm model completely, or not at all."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from pas_store.utils.errors import PasError, format_name_list


def read_state_dict(
    file: Path, expected_keys: Collection[str], head_names: Collection[str]
) -> dict[str, Tensor]:
    """The tensors in `file`, without a wrapper's prefix and without the classifier's."""
    heads = tuple(f"{name.partition('.')[0]}." for name in head_names)
    tensors = _read_unprefixed(file, expected_keys)
    tensors = {k: v for k, v in tensors.items() if k in expected_keys or not k.startswith(heads)}
    if not tensors:
        raise PasError(f"--weights {file} holds no tensors of a backbone.")
    return tensors


def _read_unprefixed(file: Path, expected_keys: Collection[str]) -> dict[str, Tensor]:
    from timm.models import load_state_dict

    def flatten_tensors(value: Any, key: str = "") -> Iterator[tuple[str, Tensor]]:
        if isinstance(value, Tensor):
            yield key.removeprefix("."), value
        elif isinstance(value, dict):
            for name, item in value.items():
                yield from flatten_tensors(item, f"{key}.{name}")

    tensors = dict(flatten_tensors(load_state_dict(str(file))))
    match_counts: Counter[str] = Counter()
    for key in tensors:
        starts = [0, *(index + 1 for index, character in enumerate(key) if character == ".")]
        match_counts.update(key[:start] for start in starts if key[start:] in expected_keys)
    max_count = max(match_counts.values(), default=0)
    if 2 * max_count <= len(expected_keys):  # timm may still convert another library's keys.
        return tensors
    prefixes = [prefix for prefix, count in match_counts.items() if count == max_count]
    if len(prefixes) > 1:
        raise PasError(
            f"--weights {file} holds several networks, under {format_name_list(prefixes)}. Save "
            "one alone."
        )
    return {k.removeprefix(prefixes[0]): v for k, v in tensors.items() if k.startswith(prefixes[0])}


@contextmanager
def require_complete_load(file: Path, head_names: Collection[str]) -> Iterator[None]:
    """Raise unless a network built in this block loads every key, except those of its head.

    timm loads with `strict=False` whenever it drops the head, and does not return the result.
    """
    results: list[Any] = []

    def record_result(module: nn.Module, result: Any) -> None:
        results.append(result)

    def watch_module(module: nn.Module, name: str, child: nn.Module) -> None:
        module.register_load_state_dict_post_hook(record_result)

    with register_module_module_registration_hook(watch_module):
        yield
    heads = tuple(f"{name.partition('.')[0]}." for name in head_names)
    for result in results[-1:]:  # The root module's is the last, and has every key.
        unexpected = [key for key in result.unexpected_keys if not key.startswith(heads)]
        problems = [f"it lacks {format_name_list(result.missing_keys)}"] * bool(result.missing_keys)
        problems += [f"the network has no {format_name_list(unexpected)}"] * bool(unexpected)
        if problems:
            raise PasError(
                f"The weights in {file} do not fit this architecture: {', and '.join(problems)}. "
                "Name the architecture that they were trained with."
            )
