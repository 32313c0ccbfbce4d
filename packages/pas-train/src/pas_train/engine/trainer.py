"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from pas_store.plugins.errors import ResultError
from pas_store.utils.errors import PasError
from pas_train.config.recipe import Recipe
from pas_train.data.transforms import Augmentation, adapt_augmentation, compute_relative_area
from pas_train.engine.cuda_graphs import GraphedStep
from pas_train.engine.optimizers import build_optimizer
from pas_train.methods.method import Method
from pas_train.models.adapter import Model
from pas_train.models.backbones import BACKBONES
from pas_train.models.winograd import is_winograd_faster, use_training_convolutions
from pas_train.runtime.device import ComputeOptions, configure_device
from pas_train.runtime.distributed import DistributedContext
from pas_train.runtime.progress import ProgressCallback
from pas_train.sampling.batch_loader import BatchLoader
from pas_train.sampling.samplers import BatchSampler, create_generator, draw_epoch


@dataclass(frozen=True)
class TrainerConfig:
    """How one model is trained."""

    recipe: Recipe
    samplers: Sequence[BatchSampler]
    augmentation: Augmentation
    seed: int
    distributed: DistributedContext
    compute: ComputeOptions
    has_plugin: bool = False
    """A user's code may leave some parameters out of its loss, or draw random numbers in it."""

    @property
    def replays_steps(self) -> bool:
        """Whether a whole step is one CUDA graph, which needs code that is known to suit that."""
        is_built_in = self.recipe.frozen or self.recipe.backbone in BACKBONES
        has_one_gpu = self.distributed.device.type == "cuda" and self.distributed.world_size == 1
        return has_one_gpu and is_built_in and not (self.has_plugin or self.recipe.episodic)


class ModelWithLoss(nn.Module):
    """Maps uint8 images to the loss in one module, so that all of it compiles into one graph.

    `encoder` and `loss` are the prefixes of a checkpoint's keys.
    """

    def __init__(self, encoder: Model, loss: Method, config: TrainerConfig) -> None:
        super().__init__()
        self.encoder, self.loss = encoder, loss
        self.augmentation, self._distributed = config.augmentation, config.distributed
        self._is_bf16 = config.compute.bf16
        self._anchor_weight = config.recipe.anchor * config.recipe.frozen

    def forward(self, inputs: Tensor, augmentation_parameters: Tensor, rows: Tensor) -> Tensor:
        """`inputs` and their `augmentation_parameters` are this process's slice of `rows`."""
        inputs = self.augmentation(inputs, augmentation_parameters)
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self._is_bf16):
            features = self._encode_inputs(inputs)
        features = self._distributed.gather_batch(features.float(), len(rows))
        loss = self.loss.compute_loss(features, rows)
        if not isinstance(loss, Tensor) or loss.ndim:
            actual = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
            raise ResultError(f"{actual}, not a scalar tensor,")
        # Without the anchor, an adapter discards what the base classes do not need.
        if self._anchor_weight:
            frozen = self._distributed.gather_batch(inputs, len(rows))
            loss = loss + self._anchor_weight * (1 - cosine_similarity(features, frozen)).mean()
        return loss

    def _encode_inputs(self, inputs: Tensor) -> Tensor:
        batch_slice = self._distributed.batch_slice
        stops = [len(range(stop)[batch_slice]) for stop in accumulate(self.loss.pass_sizes)]
        parts: list[Tensor] = [self.encoder(part) for part in inputs.tensor_split(stops[:-1])]
        return torch.cat(parts) if stops else parts[0]


class Trainer:
    """Trains `model` in place, one epoch at a time. `log` has a row for each completed epoch."""

    def __init__(
        self, encoder: Model, method: Method, loader: BatchLoader, config: TrainerConfig
    ) -> None:
        distributed, batch_size = config.distributed, sum(s.batch_size for s in config.samplers)
        if batch_size < max(distributed.world_size, 2):
            raise PasError(
                f"The batch size is {batch_size}, but must be at least 2 and at least the number "
                f"of processes, {distributed.world_size}."
            )
        configure_device(distributed.device)
        self.config, self._loader, self.log = config, loader, list[dict[str, float]]()
        self.model = ModelWithLoss(encoder, method, config).to(distributed.device).train()
        self._compute_loss: Callable[..., Tensor] = distributed.wrap_module(
            self.model, config.has_plugin
        )
        if config.compute.compile:
            torch.compiler.reset()  # Or the models of one process would exceed the recompile limit.
            has_one_gpu = distributed.device.type == "cuda" and distributed.world_size == 1
            mode = "reduce-overhead" if has_one_gpu and not config.replays_steps else "default"
            self._compute_loss = torch.compile(self._compute_loss, dynamic=False, mode=mode)
        self._optimizer = build_optimizer(encoder, method, config.recipe)
        if config.replays_steps:
            for group in self._optimizer.param_groups:
                group.update(lr=torch.zeros((), device=distributed.device), capturable=True)
        self._total_loss = torch.zeros((), device=distributed.device)
        self._graphed_steps: dict[Augmentation, GraphedStep] = {}

    def run_epoch(self, report_progress: ProgressCallback) -> None:
        """Train the next epoch. No step synchronises with the device: the loss is read once."""
        start_time, start_cpu_time = time.monotonic(), time.process_time()
        epoch, config = len(self.log), self.config
        recipe, distributed, device = config.recipe, config.distributed, config.distributed.device
        augmentation = adapt_augmentation(config.augmentation, recipe, epoch)
        rows, parameters = draw_epoch(config.samplers, augmentation, config.seed, epoch)
        batches = zip(
            self._loader.load_batches(rows[:, distributed.batch_slice]),
            parameters[:, distributed.batch_slice].contiguous().to(device),
            rows.to(device),
            strict=True,
        )
        self.model.augmentation = augmentation
        step_work = rows.shape[1] * compute_relative_area(config.augmentation, recipe, epoch)
        if config.replays_steps and augmentation not in self._graphed_steps:
            self._graphed_steps = {augmentation: GraphedStep(self._train_step)}
        train_step = self._graphed_steps.get(augmentation, self._train_step)
        self._total_loss.zero_()
        with _seed_default_generators(device, config.seed, epoch, 1, 1):
            self.model.train().loss.on_epoch_start(epoch, recipe.epochs)
        # A GPU's rounding is not deterministic, so processes could disagree on what was just found.
        distributed.broadcast_state(self.model.loss)
        # Random draws in a loss, as FEAT's or a plug-in's, must be the same in every process.
        stream = 2 if recipe.episodic or config.has_plugin else 2 + distributed.rank
        uses_winograd = (
            is_winograd_faster(device, config.compute.bf16) and not config.compute.compile
        )
        with (
            _seed_default_generators(device, config.seed, epoch, stream),
            use_training_convolutions(self.model) if uses_winograd else nullcontext(),
        ):
            for step, batch in enumerate(batches, epoch * len(rows)):
                self._set_learning_rate(rate := recipe.compute_learning_rate(step, len(rows)))
                train_step(*batch)
                report_progress(step_work)
        if not math.isfinite(mean_loss := self._total_loss.item() / len(rows)):
            raise PasError(
                f"The loss became {mean_loss} in epoch {epoch + 1}, so this model was not stored. "
                f"Lower the recipe's learning_rate, {recipe.learning_rate:g}, with --set."
            )
        metrics = {"loss": mean_loss, "learning_rate": rate, "images": rows.numel()}
        metrics["seconds"] = time.monotonic() - start_time
        metrics["cpu_seconds"] = time.process_time() - start_cpu_time
        self.log.append({"epoch": epoch + 1, **metrics})

    def get_state(self) -> dict[str, Any]:
        """Everything that the next epoch depends on."""
        weights, optimizer_state = self.model.state_dict(), self._optimizer.state_dict()
        return {"weights": weights, "optimiser": optimizer_state, "log": self.log}

    def load_state(self, state: dict[str, Any]) -> None:
        """Resume from the result of `get_state`."""
        self.model.load_state_dict(state["weights"])
        # The groups' settings depend on the device, which may have changed.
        groups = self._optimizer.state_dict()["param_groups"]
        self._optimizer.load_state_dict(state["optimiser"] | {"param_groups": groups})
        self._graphed_steps = {}
        self.log = state["log"]

    def close(self) -> None:
        """Release the process group, even if a traceback keeps `self` alive."""
        del self._compute_loss, self._graphed_steps

    def _set_learning_rate(self, rate: float) -> None:
        for group in self._optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate * group["rate_factor"])
            else:
                group["lr"] = rate * group["rate_factor"]

    def _train_step(self, *batch: Tensor) -> None:
        if self.config.compute.compile:
            torch.compiler.cudagraph_mark_step_begin()
        loss = self._compute_loss(*batch)
        self._total_loss += loss.detach()
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()


@contextmanager
def _seed_default_generators(device: torch.device, *key: int) -> Iterator[None]:
    """Seed torch from `key`, so that a resumed run repeats its draws; then restore the state."""
    is_cuda, seed = device.type == "cuda", create_generator(*key).initial_seed()
    with torch.random.fork_rng(devices=[device] * is_cuda):
        torch.default_generator.manual_seed(seed)
        if is_cuda:
            torch.cuda.manual_seed(seed)
        yield
