"""`fit`: from images to stored representations."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import fields
from typing import Any

from pas_store.plugins.errors import wrap_plugin_errors
from pas_store.reader import Store
from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath
from pas_train.config.recipe import Recipe
from pas_train.data.ablation import Ablation
from pas_train.data.source import Source
from pas_train.embedding.storing import TargetStore
from pas_train.models.backbone_spec import AnyBackbone
from pas_train.pipeline.inputs import load_inputs
from pas_train.pipeline.job import FitContext, JobRunner
from pas_train.pipeline.plan import Job
from pas_train.pipeline.preparation import Planner
from pas_train.pipeline.resolve import AnyIntegers, FitConfig, FitOptions, resolve_config
from pas_train.pipeline.selection import AnyMethod
from pas_train.runtime.distributed import init_distributed
from pas_train.runtime.progress import Progress


def fit(
    method: AnyMethod | Sequence[AnyMethod] = "pas",
    *,
    recipe: StrPath | Recipe | None = None,
    set: Mapping[str, Any] | Iterable[str] | None = None,
    backbone: AnyBackbone | None = None,
    weights: StrPath | None = None,
    freeze: bool = False,
    image_size: int | None = None,
    flip: bool | None = None,
    epochs: int | None = None,
    ablation: Ablation | None = None,
    teacher: str | None = None,
    spare_rows: AnyIntegers | None = None,
    student_batch: int | None = None,
    shots: AnyIntegers | None = None,
    pool: bool | None = None,
    features: StrPath = "store.zarr",
    name: str | None = None,
    seed: int = 0,
    replace: bool = False,
    validate_every: int | None = None,
    device: str = "auto",
    bf16: bool | None = None,
    compile: bool | None = None,
    dry_run: bool = False,
    quiet: bool = False,
    **source: Any,
) -> list[str]:
    """Train methods, after their teachers, and store their embeddings.

    A model that is already stored is not trained again, and an interrupted run resumes.

    Args:
        method: One or more names, `FILE.py:CLASS`, `MODULE:CLASS` or subclasses of `Method`. "all"
            selects the six of the paper's Table 2.
        recipe: A name in `RECIPES`, a TOML file or a `Recipe`. The default suits the backbone.
        set: Values for fields of the recipe and, as `method.KEY`, of a method's `Settings`: a
            mapping, or `KEY=VALUE` strings.
        backbone: "conv4", "conv5", "resnet6", "resnet7", "resnet12", "resnet18", `FILE.py:CLASS`
            or a module class; a pretrained model, a model file, or `stored:NAME`.
        weights: A file of weights for a timm backbone, instead of its own.
        freeze: Embed the images once, and train an adapter on the features.
        image_size: The side that the network sees, instead of the recipe's or the model's.
        flip: Whether to mirror images in training. By default, off for your own images.
        epochs: The epochs of every schedule, instead of the recipe's.
        ablation: The labels to hide.
        teacher: The method that teaches each student, instead of its own teacher.
        spare_rows: For pas-plus, the number of clusters in each parent, at each granularity.
        student_batch: The finely labelled images in a student's batch.
        shots: For feat, the shot count of each model. By default, 1 and 5.
        pool: Whether feat and metaoptnet store the base and coarse splits. By default they do,
            but a stored model without them is reused.
        features: The store to create or add to.
        name: The representation's name, instead of the method's.
        seed: Seeds training. It never changes the split.
        replace: Train the named methods again, and overwrite what has their names.
        validate_every: Log the validation classes' accuracy at this interval of epochs, and at the
            last. It never changes the weights.
        device: "cpu", "cuda", "cuda:INDEX", or "auto" for a GPU if torch can compute on one.
        bf16: Train in bfloat16, by default where that is faster. With `freeze`, as in `embed`.
        compile: Use `torch.compile`. By default, on for a long run on a GPU.
        dry_run: Print a summary of the data, and train nothing.
        quiet: Print no notices or progress.
        **source: The fields of `Source`, such as `data`, `benchmark` and `split_seed`, which
            select the images and split them.

    Returns:
        The names of the requested representations in the store.
    """
    arguments = locals()
    options = FitOptions(**{field.name: arguments[field.name] for field in fields(FitOptions)})
    config = resolve_config(options, Source(**source))
    plugins = ", ".join(config.plugin_names)
    guard = wrap_plugin_errors(plugins, lambda: "it was being trained", (PasError, OSError))
    with guard if plugins else nullcontext():
        return _run_pipeline(config, dry_run, quiet)


def _run_pipeline(config: FitConfig, dry_run: bool, quiet: bool) -> list[str]:
    with init_distributed(config.options.device) as distributed:
        progress = Progress(quiet := quiet or not distributed.is_main_process)
        target = TargetStore(config.options.features, distributed, progress)
        is_paper = config.preset == "paper" and not isinstance(config.options.recipe, Recipe)
        if is_paper and distributed.device.type == "cpu":
            progress.log(
                "There is no GPU, and the paper recipe takes days on a CPU. Try --recipe fast."
            )
        if not dry_run:
            target.check_writable()
        inputs, summary = load_inputs(config, target)
        if inputs.digests != distributed.run_on_main_process(lambda: inputs.digests):
            raise PasError(
                f"Rank {distributed.rank} has other images than rank 0. Copy them again."
            )
        output = Progress(quiet, stderr=False) if dry_run else progress
        output.log(summary)
        planner = Planner(config, inputs, target, output)
        if dry_run:
            planner.check_dry_run()
            return []
        names, jobs = distributed.run_on_main_process(planner.plan_jobs)
        _run_jobs(planner.context, jobs)
    return names


def _run_jobs(context: FitContext, jobs: list[Job]) -> None:
    target = context.target
    runners = [JobRunner(context, job) for job in jobs if not job.is_stored]
    for job in (job for job in jobs if job.is_stored and target.distributed.is_main_process):
        has_pool = "base" in Store(target.path)[job.name].splits
        target.progress.log(
            f"{target.path} already has this {job.method.name}, as {job.name!r}: reusing it."
            + ("" if has_pool else " It was stored with --no-pool.")
        )
    if runners:
        _ = context.loader  # Read the inputs now, so that their time is not in the estimate.
    target.progress.set_total_work(sum(r.training_work + r.embedding_work for r in runners))
    for runner in runners:
        runner.run()
