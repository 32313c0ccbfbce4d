"""Fits the configuration of `fit` to the data, and plans its jobs."""

import math
from dataclasses import replace

import numpy as np

from pas_store.layout import MIN_QUERY_COUNT, VALIDATION, Layout
from pas_store.reader import Store
from pas_store.taxonomy import UNKNOWN
from pas_store.utils.errors import PasError
from pas_store.writer import open_store_for_writing
from pas_train.data.ablation import Ablation
from pas_train.data.source_split import check_split_options
from pas_train.embedding.storing import TargetStore
from pas_train.methods.method import IncompatibleDataError, TrainingStage
from pas_train.pipeline.disk_space import check_disk_space, estimate_embedding_bytes
from pas_train.pipeline.inputs import TrainingInputs
from pas_train.pipeline.job import FitContext
from pas_train.pipeline.plan import Job, Plan
from pas_train.pipeline.resolve import FitConfig
from pas_train.runtime.progress import Progress
from pas_train.sampling.samplers import count_steps_per_epoch


class Planner:
    """Rejects data that does not suit the options. `context` has the recipe for that data."""

    def __init__(
        self, config: FitConfig, inputs: TrainingInputs, target: TargetStore, output: Progress
    ) -> None:
        recipe, is_own_data = config.recipe, config.source.is_custom_data
        self._sets_coarse_passes = not recipe.coarse_passes and (is_own_data or not inputs.split)
        recipe = recipe.set_coarse_passes() if self._sets_coarse_passes else recipe
        if not config.has_fixed_epochs:
            recipe = recipe.ensure_min_steps(len(inputs.rows.get("base", ())))
        recipe = recipe.adjust_for_image_size(getattr(inputs.augmentation, "size", 0))
        self.context = FitContext(replace(config, recipe=recipe), inputs, target)
        layout, self._output = self.context.data.layout, output
        self._ablation = (config.options.ablation or Ablation()).resolve_rank(layout.taxonomy.ranks)

        uses_split_seed = bool(self._ablation.settings.keys() - {"rank"})
        if inputs.split:
            check_split_options(config.source, inputs.split, uses_split_seed)
        elif config.source.split_seed and not uses_split_seed:
            raise PasError("--split-seed has no effect on a stored split. Remove it.")
        if config.options.validate_every:
            _ = self.context.validation_set  # Reject data with none before any training.
        self._methods = []
        for method in config.methods:
            try:
                stage = method.method.build_stages(recipe, config.shots)[0]
                self.context.build_stage_data(stage, self._ablation)
                self._methods.append(method)
            except IncompatibleDataError as error:
                if not method.is_optional:
                    raise
                output.log(f"Skipping {method.name}. {error}")

    def check_dry_run(self) -> None:
        """Make the checks that precede training, without the store."""
        _check_study_size(self.context.inputs.layout)
        for job in self._build_plan(None)[1]:
            if job.stage.feature_mode == "maps":
                self._output.log(estimate_embedding_bytes(job, self.context.inputs)[1])

    def plan_jobs(self) -> tuple[list[str], list[Job]]:
        """The names of the requested representations, and every job that they need."""
        inputs, target = self.context.inputs, self.context.target
        names, jobs = self._build_plan(target.open_for_reuse(inputs.layout))
        if pending := [job for job in jobs if not job.is_stored]:
            open_store_for_writing(target.path, inputs.layout)
            _check_study_size(inputs.layout)
            if inputs.split and inputs.split.trains_on_test:
                raise PasError(
                    f"The split of {target.path} has images of val or test in training. Pass "
                    "--train-on-test to continue with it, or name a new store with --features."
                )
        for job in (job for job in pending if job.stage.feature_mode == "maps"):
            self._output.log(check_disk_space(job, inputs, target.path))
        return names, jobs

    def _build_plan(self, store: Store | None) -> tuple[list[str], list[Job]]:
        config, inputs = self.context.config, self.context.inputs
        plan = Plan(
            config,
            store,
            self._ablation,
            inputs.settings,
            inputs.content_digest,
            self._adjust_stage,
        )
        return plan.add_methods(self._methods), plan.jobs

    def _adjust_stage(self, stage: TrainingStage, ablation: Ablation) -> TrainingStage:
        """Count the coarse passes from the final epochs, but only if that lengthens an epoch.

        Otherwise the weights are the same, and the settings of stored models must still match.
        """
        if not self._sets_coarse_passes:
            return stage
        return max(
            (stage, replace(stage, recipe=stage.recipe.set_coarse_passes(math.ceil))),
            key=lambda s: count_steps_per_epoch(
                self.context.build_stage_data(s, ablation).samplers
            ),
        )


def _check_study_size(layout: Layout) -> None:
    """Reject a study that is too small to be scored."""
    if "reference" not in layout.splits or "query" not in layout.splits:
        return
    unscored = [UNKNOWN, *layout.class_sets.get(VALIDATION, [])]
    query_count = int(np.isin(layout.splits["query"].fine, unscored, invert=True).sum())
    class_count = len(np.setdiff1d(layout.splits["reference"].fine, unscored))
    if query_count and (query_count < MIN_QUERY_COUNT or class_count < 2):
        raise PasError(
            f"This study would score {query_count} queries of {class_count} classes, and a score "
            f"needs at least {MIN_QUERY_COUNT} queries of 2 classes. Add images, raise "
            "--query-fraction or --novel-fraction, or train on everything with --deploy."
        )
