"""Decides which models a call of `fit` must train, and under which names, given the store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pas_store.reader import Store
from pas_store.representation import Provenance
from pas_store.utils.errors import PasError
from pas_store.writer import check_representation_name, create_name_conflict_error, find_unused_name
from pas_train.data.ablation import Ablation
from pas_train.methods.method import TrainingStage
from pas_train.pipeline.model_identity import encode_recipe
from pas_train.pipeline.resolve import FitConfig
from pas_train.pipeline.selection import SelectedMethod


@dataclass(frozen=True)
class Job:
    """One model. Its method's name, `seed` and `settings` identify it."""

    name: str
    method: SelectedMethod
    stage: TrainingStage
    ablation: Ablation
    seed: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    content_digest: str | None = None
    """Of the image files, if the settings do not cover them."""
    pool: bool | None = None
    """Whether its base and coarse splits are stored. With `None` they are, but need not be."""
    teacher_name: str | None = None
    """The representation of its teacher, which an earlier job provides."""
    pretraining_job: "Job | None" = None
    is_pretraining: bool = False
    """Whether it leaves a checkpoint for another job, and no representation."""
    is_stored: bool = False
    may_replace: bool = False

    def is_in(self, store: Store | None, name: str) -> bool:
        """Whether `store` has this model, undamaged, as `name`."""

        def matches(provenance: Provenance) -> bool:
            content = provenance.details.get("content", self.content_digest)
            actual = provenance.method, provenance.seed, provenance.settings, content
            return actual == (self.method.name, self.seed, self.settings, self.content_digest)

        stored = None if store is None else store.find_undamaged(name, matches)
        return stored is not None and ("base" in stored.splits or not self.pool)


@dataclass
class Plan:
    """The `jobs`, in an order that has each teacher once and before its students."""

    config: FitConfig
    store: Store | None = None
    ablation: Ablation = field(default_factory=Ablation)
    input_settings: dict[str, Any] = field(default_factory=dict)
    content_digest: str | None = None
    adjust_stage: Callable[[TrainingStage, Ablation], TrainingStage] = lambda stage, _: stage
    """Fits a stage to the data that its method may read."""
    jobs: list[Job] = field(default_factory=list)

    def add_methods(self, methods: Sequence[SelectedMethod]) -> list[str]:
        """Plan the models of the `methods`, and return their names.

        Only these may be replaced. So one that is also the teacher of another is planned first.
        """
        teachers, names = {method.teacher.name for method in methods if method.teacher}, {}
        for method in sorted(methods, key=lambda method: method.name not in teachers):
            jobs = self._build_jobs(method)
            if self.config.options.name and len(jobs) > 1:
                raise PasError(
                    f"--name names one representation. Give {method.name} one count as --shots."
                )
            names[method.name] = [self._add_job(job, None).name for job in jobs]
        return [name for method in methods for name in names[method.name]]

    def _add_job(self, job: Job, student_name: str | None) -> Job:
        """`student_name` is that of the job that needs `job` as its teacher, if it is one."""
        for other in self.jobs:
            if (other.method.name, other.settings) == (job.method.name, job.settings):
                return other
        options, stored_names = (
            self.config.options,
            self.store.representations if self.store else [],
        )
        may_replace, name = (False, None) if student_name else (options.replace, options.name)
        # A copy under another name also serves, unless that name is about to be written.
        reserved = [*filter(None, [student_name]), *(other.name for other in self.jobs)]
        for candidate in () if may_replace else [name] if name else [job.name, *stored_names]:
            if candidate not in reserved and job.is_in(self.store, candidate):
                self.jobs.append(replace(job, name=candidate, is_stored=True))
                return self.jobs[-1]

        name = name or job.name
        if student_name and name in (used_names := [*stored_names, *reserved]):
            name = find_unused_name(f"{student_name}-{job.method.name}", used_names)
            if job.name in stored_names and not (options.replace or options.name):
                raise self._create_teacher_conflict_error(job, student_name, name)
        check_representation_name(name)
        if self.store and name in stored_names and not may_replace:
            if replace(job, pool=None).is_in(self.store, name):
                raise PasError(
                    f"{name!r} was stored with --no-pool. Remove --pool to reuse it, or pass "
                    "--replace to train it again and store the base and coarse splits too."
                )
            raise create_name_conflict_error(self.store, name)
        teacher = job.method.teacher and self._add_job(
            self._build_jobs(job.method.teacher)[0], name
        )
        if job.pretraining_job and job.pretraining_job not in self.jobs:
            self.jobs.append(job.pretraining_job)
        teacher_name = teacher.name if teacher else None
        self.jobs.append(
            replace(job, name=name, teacher_name=teacher_name, may_replace=may_replace)
        )
        return self.jobs[-1]

    def _build_jobs(self, method: SelectedMethod) -> list[Job]:
        """The jobs, under their default names, with only the settings that affect the weights."""
        options, teacher = self.config.options, method.teacher and method.teacher.name
        ablation = (
            self.ablation if method.uses_parents else self.ablation.drop_coarse_label_settings()
        )
        optional = {
            "ablation": ablation.settings,
            "teacher": teacher,
            "source": method.source_digest,
        }
        shared = self.input_settings | {key: value for key, value in optional.items() if value}
        has_other_teacher = teacher not in (None, method.method.teacher_method)
        suffix = ablation.suffix + f"-from-{teacher}" * has_other_teacher
        suffix += f"-seed{options.seed}" * bool(options.seed)

        def build_job(stage: TrainingStage, name: str) -> Job:
            stage = self.adjust_stage(stage, ablation)
            settings = {"recipe": encode_recipe(stage.recipe), **shared}
            if method.changed_settings and stage.method is method.method:
                settings["method_settings"] = method.changed_settings
            pool = options.pool if stage.recipe.episodic else None
            job = Job(name + suffix, method, stage, ablation, options.seed, settings)
            job = replace(job, content_digest=self.content_digest, pool=pool)
            if stage.pretraining is None:
                return job
            first = build_job(stage.pretraining, f"{method.name}-pretraining")
            settings["pretraining"] = first.settings["recipe"]
            return replace(job, pretraining_job=replace(first, is_pretraining=True))

        stages = method.method.build_stages(self.config.recipe, self.config.shots)
        return [build_job(s, method.name + f"-{s.shots}shot" * bool(s.shots)) for s in stages]

    def _create_teacher_conflict_error(self, job: Job, student_name: str, name: str) -> PasError:
        assert self.store is not None
        self.store[job.name].check()
        return PasError(
            f"{self.store.path} already has a different representation named {job.name!r}, the "
            f"teacher of {student_name!r}. Name another store with --features; overwrite it by "
            f"adding {job.method.name} to --method, with --replace; or keep it with --replace "
            f"alone, which stores the new teacher as {name!r}."
        )
