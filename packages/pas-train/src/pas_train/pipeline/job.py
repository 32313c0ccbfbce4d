"""Runs one job, from its initial weights to a stored representation."""

from contextlib import closing
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from pas_store.representation import Provenance, Visibility
from pas_store.taxonomy import UNKNOWN
from pas_store.utils.lazy_array import LazyArray
from pas_store.utils.record_cache import RecordCache
from pas_store.versions import get_versions
from pas_store.writer import open_store_for_writing
from pas_train.data.ablation import Ablation
from pas_train.data.leakage import TrainingRecord, find_overlap
from pas_train.data.split import SplitImages
from pas_train.data.transforms import compute_relative_area
from pas_train.embedding.cache import FeatureCache
from pas_train.embedding.inference import Inference
from pas_train.embedding.storing import TargetStore
from pas_train.engine.checkpoints import RunDirectory
from pas_train.engine.trainer import Trainer, TrainerConfig
from pas_train.methods.method import IncompatibleDataError, MethodContext, Teacher, TrainingStage
from pas_train.models.encoder import Encoder
from pas_train.models.files import store_model
from pas_train.pipeline.inputs import TrainingInputs
from pas_train.pipeline.plan import Job
from pas_train.pipeline.resolve import FitConfig
from pas_train.pipeline.teacher import compute_guesses, load_teacher
from pas_train.pipeline.validation import ValidationSet
from pas_train.runtime.device import ComputeOptions
from pas_train.sampling.batch_loader import BatchLoader
from pas_train.sampling.samplers import BatchSampler, count_steps_per_epoch
from pas_train.sampling.training_set import TrainingLabels, TrainingSet

# Embedding an image is only a forward pass: about a third of the work of training on it.
_EMBEDDING_WORK = 1 / 3


class StageData(NamedTuple):
    """The labels and the samplers of one training stage."""

    visibility: dict[str, Visibility]
    labels: TrainingLabels
    method_labels: TrainingLabels
    """`labels` without the parents, unless the method's `supervision` asks for them."""
    samplers: list[BatchSampler]


@dataclass(frozen=True)
class FitContext:
    """What the jobs of one call of `fit` have in common."""

    config: FitConfig
    inputs: TrainingInputs
    target: TargetStore

    @cached_property
    def data(self) -> TrainingSet:
        """The base and coarse splits."""
        return TrainingSet.from_layout(self.inputs.layout, self.inputs.rows)

    @cached_property
    def loader(self) -> BatchLoader:
        """Loads their images or features."""
        return BatchLoader(self.inputs.array, self.data.input_rows, self.target.distributed.device)

    @cached_property
    def validation_set(self) -> ValidationSet:
        """The references and queries of the validation classes."""
        return ValidationSet.from_inputs(self.inputs)

    def build_stage_data(self, stage: TrainingStage, ablation: Ablation) -> StageData:
        """Raises `IncompatibleDataError` if the data lacks what the stage's method requires."""
        method, layout = stage.method, self.data.layout
        visibility = ablation.draw_visibility(layout, self.config.source.split_seed)
        labels = self.data.build_labels(visibility, ablation.rank, method.supervision == "withheld")
        if method.supervision == "withheld" and layout.withheld is None:
            raise IncompatibleDataError(
                f"{method.name} needs withheld fine labels, which only a study has."
            )
        if method.supervision == "coarse" and (labels.parents == UNKNOWN).all():
            raise IncompatibleDataError(
                "No image has a coarse label. Give the classes parents, with directories, a coarse "
                "column or --class-table, or train --method baseline."
            )
        method_labels = labels if method.supervision == "coarse" else labels.hide_parents()
        samplers = method.build_samplers(method_labels, stage.recipe)
        return StageData(visibility, labels, method_labels, samplers)


class JobRunner:
    """Trains and stores a job that the store does not have."""

    def __init__(self, context: FitContext, job: Job) -> None:
        self.context, self.job, self.distributed = context, job, context.target.distributed
        self.stage_data = context.build_stage_data(job.stage, job.ablation)
        samplers = self.stage_data.samplers
        recipe, steps_per_epoch = job.stage.recipe, count_steps_per_epoch(samplers)
        self.step_count = recipe.epochs * steps_per_epoch
        image_count = steps_per_epoch * sum(sampler.batch_size for sampler in samplers)
        self._epoch_work = [
            image_count * compute_relative_area(context.inputs.augmentation, recipe, epoch)
            for epoch in range(recipe.epochs)
        ]
        self.training_work = sum(self._epoch_work)
        omitted = context.data.splits if job.pool is False else ()
        self.stored_rows = {s: rows for s, rows in context.inputs.rows.items() if s not in omitted}
        row_count = 0 if job.is_pretraining else sum(map(len, self.stored_rows.values()))
        self.embedding_work = _EMBEDDING_WORK * row_count

    def build_trainer(self, teacher: Teacher) -> Trainer:
        """A trainer at epoch 0, whose weights are determined by the seed."""
        context, job, stage, data = self.context, self.job, self.job.stage, self.stage_data
        settings = (
            job.method.settings if stage.method is job.method.method else stage.method.Settings()
        )
        is_flipped = getattr(context.inputs.augmentation, "flip", False)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(job.seed)
            encoder = context.inputs.create_model(stage.feature_mode)
            if isinstance(encoder, Encoder):
                encoder.add_views(
                    is_flipped and stage.recipe.mirror_views, stage.recipe.view_scales
                )
            method = stage.method(
                MethodContext(
                    data.method_labels,
                    data.samplers,
                    stage.recipe,
                    encoder.width,
                    settings,
                    teacher,
                )
            )
        if job.pretraining_job:
            read_weights = self._get_run_directory(job.pretraining_job, {}).read_encoder_weights
            encoder.load_state_dict(self.distributed.run_on_main_process(read_weights))
        options, device = context.config.options, self.distributed.device
        # An adapter's products are too small to gain from bfloat16.
        bf16 = bool(options.bf16) if stage.recipe.frozen else options.bf16
        config = TrainerConfig(
            stage.recipe,
            data.samplers,
            context.inputs.augmentation,
            job.seed,
            self.distributed,
            ComputeOptions.resolve(device, self.step_count, bf16, options.compile),
            bool(context.config.plugin_names),
        )
        return Trainer(encoder, method, context.loader, config)

    def run(self) -> None:
        """Train, from the checkpoint if there is one, then embed and store."""
        context, job, progress = self.context, self.job, self.context.target.progress
        run_on_main_process = self.distributed.run_on_main_process
        teacher, teacher_identity = Teacher(torch.empty(len(context.data.order), 0)), {}
        if job.teacher_name:
            teacher, digest = load_teacher(context.target, job.teacher_name, context.data)
            teacher_identity["teacher_digest"] = digest
        recipe_toml = context.config.format_recipe(job.method, job.stage.recipe.coarse_passes)
        with closing(self._get_run_directory(job, teacher_identity)) as directory:
            state = run_on_main_process(lambda: directory.open(recipe_toml, progress))
            if run_on_main_process(self._is_stored_by_another_process):
                progress.log(f"Another process has stored {job.name}: reusing it.")
                return
            with closing(self.build_trainer(teacher)) as trainer:
                if state:
                    trainer.load_state(state)
                self._train_remaining_epochs(trainer, directory)
            if job.is_pretraining:
                return
            details = {"run": directory.path.name, "teacher": job.teacher_name, **teacher_identity}
            with closing(self._open_feature_cache(trainer, directory)) as cache:
                features = self._embed_stored_rows(cache)
                run_on_main_process(
                    lambda: self._store_results(trainer, features, teacher, details)
                )
            run_on_main_process(directory.remove_checkpoint)

    def _train_remaining_epochs(self, trainer: Trainer, directory: RunDirectory) -> None:
        epoch_count, progress = self.job.stage.recipe.epochs, self.context.target.progress
        resumed_work = sum(self._epoch_work[: len(trainer.log)])
        title = f"Training {self.job.name}"
        with progress.track_stage(title, self.training_work, resumed_work) as report_progress:
            while len(trainer.log) < epoch_count:
                trainer.run_epoch(report_progress)
                self.distributed.run_on_main_process(lambda: self._record_epoch(trainer, directory))

    def _record_epoch(self, trainer: Trainer, directory: RunDirectory) -> None:
        interval, epoch = self.context.config.options.validate_every, len(trainer.log)
        if interval and (epoch % interval == 0 or epoch == self.job.stage.recipe.epochs):
            accuracy = self.context.validation_set.compute_accuracy(self._create_inference(trainer))
            trainer.log[-1]["validation_accuracy"] = accuracy
            self.context.target.progress.log(
                f"{self.job.name}, epoch {epoch}: {accuracy:.2f}% on the validation classes."
            )
        directory.record_epoch(trainer)

    def _create_inference(self, trainer: Trainer) -> Inference:
        read_inputs = partial(self.context.inputs.array.take, axis=0)
        return Inference(trainer.model.encoder, read_inputs, self.distributed.device)

    def _open_feature_cache(self, trainer: Trainer, directory: RunDirectory) -> FeatureCache:
        """The cache from which an interrupted embedding resumes. Its keys are input rows."""
        model, inputs = trainer.model.encoder, self.context.inputs.array
        path = directory.get_features_path(model.compute_digest())
        return FeatureCache(
            RecordCache(path, "pass another store path as --features"),
            np.arange(len(inputs), dtype=">u8")[:, None],
            self._create_inference(trainer),
            self.distributed,
            None if trainer.config.compute.bf16 else False,
        )

    def _embed_stored_rows(self, cache: FeatureCache) -> dict[str, LazyArray]:
        missing_rows = cache.find_missing_rows(rows := np.concatenate([*self.stored_rows.values()]))
        resumed_work = (len(rows) - len(missing_rows)) * _EMBEDDING_WORK
        title, progress = f"Embedding {self.job.name}", self.context.target.progress
        with progress.track_stage(title, self.embedding_work, resumed_work) as report:
            cache.add_rows(missing_rows, rows, lambda count: report(count * _EMBEDDING_WORK))
        return {split: cache.get_features(rows) for split, rows in self.stored_rows.items()}

    def _get_run_directory(self, job: Job, teacher_identity: dict[str, Any]) -> RunDirectory:
        identity = {"method": job.method.name, "seed": job.seed, **job.settings, **teacher_identity}
        identity |= {"content": job.content_digest} if job.content_digest else {}
        return RunDirectory(self.context.target.path, job.name, identity)

    def _is_stored_by_another_process(self) -> bool:
        job = self.job
        return not job.may_replace and job.is_in(
            open_store_for_writing(self.context.target.path), job.name
        )

    def _record_training_images(self, split: SplitImages) -> TrainingRecord:
        used = torch.cat([sampler.rows for sampler in self.stage_data.samplers]).numpy()
        has_fine_label = self.stage_data.labels.fine.numpy()[used] != UNKNOWN
        rows = self.context.data.join_splits(split.rows)[used]
        return self.context.inputs.inherited_record.add_images(split, rows, has_fine_label)

    def _store_results(
        self,
        trainer: Trainer,
        features: dict[str, LazyArray],
        teacher: Teacher,
        details: dict[str, Any],
    ) -> None:
        """Save the model beside the store, then add its representation."""
        context, job, inputs = self.context, self.job, self.context.inputs
        model, method, data = trainer.model.encoder, trainer.model.loss, self.stage_data
        if inputs.frozen_model is not None:
            model.base = inputs.frozen_model
        model.training_record, overlap = inputs.inherited_record, inputs.inherited_overlap
        if inputs.split:
            model.training_record = self._record_training_images(inputs.split)
            overlap = find_overlap(inputs.split, model.training_record)
        details |= {"content": job.content_digest} if job.content_digest else {}
        details |= {
            "records_images": inputs.split is not None,
            "device": self.distributed.device.type,
            "processes": self.distributed.world_size,
            **asdict(trainer.config.compute),
            **{
                key: round(sum(epoch.get(key, 0) for epoch in trainer.log), 1)
                for key in ("seconds", "cpu_seconds")
            },
            "loss_by_epoch": [epoch["loss"] for epoch in trainer.log],
        }
        if scored_epochs := [epoch for epoch in trainer.log if "validation_accuracy" in epoch]:
            details["validation_by_epoch"] = [
                [epoch["epoch"], epoch["validation_accuracy"]] for epoch in scored_epochs
            ]
        masked_splits = data.visibility.keys() & features.keys() if job.ablation.settings else ()
        store_model(
            context.target.path,
            inputs.layout,
            job.name,
            model,
            features,
            Provenance(job.method.name, job.seed, job.settings, get_versions("torch"), details),
            job.may_replace,
            overlap=overlap,
            rank=job.ablation.rank,
            saw_withheld=method.supervision == "withheld" or inputs.saw_withheld,
            visibility={split: data.visibility[split] for split in sorted(masked_splits)},
            guesses=compute_guesses(teacher.logits, data.labels, context.data)
            if job.teacher_name
            else {},
            head={key: value.cpu().numpy() for key, value in method.head.state_dict().items()},
            head_classes=method.classes,
            classifier=job.stage.classifier,
            shots=job.stage.shots,
        )
