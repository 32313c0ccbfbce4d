"""Resolves the options of `fit` to one recipe, and rejects those that would have no effect."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from pas_store.utils.errors import PasError, check_range, get_registry_entry
from pas_store.utils.files import StrPath
from pas_store.utils.parsing import parse_integers
from pas_store.writer import check_representation_name
from pas_train.config.config_loader import (
    Overrides,
    apply_overrides,
    format_recipe_file,
    parse_overrides,
    read_recipe_file,
)
from pas_train.config.presets import RECIPES
from pas_train.config.recipe import Recipe
from pas_train.data.ablation import Ablation
from pas_train.data.benchmarks import BENCHMARKS
from pas_train.data.source import Source
from pas_train.methods.method import TrainingStage
from pas_train.models.backbone_spec import AnyBackbone, BackboneSpec, parse_backbone
from pas_train.pipeline.selection import AnyMethod, SelectedMethod, select_methods

type AnyIntegers = int | str | Sequence[int]

_DEFAULT_SHOTS = (1, 5)
_METHOD_PREFIX = "method."
_IMAGE_KEYS = ("min_crop_area", "colour_jitter", "image_scales", "mirror_views", "view_scales")


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `fit`, which documents them."""

    method: AnyMethod | Sequence[AnyMethod] = "pas"
    recipe: StrPath | Recipe | None = None
    set: Mapping[str, Any] | Iterable[str] | None = None
    backbone: AnyBackbone | None = None
    weights: StrPath | None = None
    freeze: bool = False
    image_size: int | None = None
    flip: bool | None = None
    epochs: int | None = None
    ablation: Ablation | None = None
    teacher: str | None = None
    spare_rows: AnyIntegers | None = None
    student_batch: int | None = None
    shots: AnyIntegers | None = None
    pool: bool | None = None
    features: StrPath = "store.zarr"
    name: str | None = None
    seed: int = 0
    replace: bool = False
    validate_every: int | None = None
    device: str = "auto"
    bf16: bool | None = None
    compile: bool | None = None


@dataclass(frozen=True)
class FitConfig:
    """What `fit` is to train, as far as that is known before any image is read."""

    options: FitOptions
    source: Source
    methods: list[SelectedMethod]
    backbone: BackboneSpec
    recipe: Recipe
    preset: str
    """The name of the recipe that `recipe` is derived from."""
    overrides: Overrides
    """The recipe's fields that a file or an option gave."""
    shots: Sequence[int]

    @property
    def plugin_names(self) -> list[str]:
        """The methods and the backbone that are the user's own code."""
        parts: list[SelectedMethod | BackboneSpec] = [*self.methods, self.backbone]
        return [part.name for part in parts if part.source_digest]

    @property
    def has_fixed_epochs(self) -> bool:
        """Whether the epochs were given, so that a small data set does not get more."""
        return "epochs" in self.overrides or isinstance(self.options.recipe, Recipe)

    @property
    def image_size(self) -> int | None:
        """The explicit image size, if any."""
        return self.recipe.image_size if "image_size" in self.overrides else None

    def format_recipe(self, method: SelectedMethod, coarse_passes: int) -> str:
        """TOML with which `--recipe` trains the same model of `method`."""
        values = {"base": self.preset, **vars(self.recipe), "coarse_passes": coarse_passes}
        if isinstance(backbone := self.overrides.get("backbone"), str):
            values["backbone"] = backbone
        is_size_used = self.backbone.kind == "scratch" and self.source.is_custom_data
        if self.image_size is None and not is_size_used:
            del values["image_size"]
        return format_recipe_file(values | {"method": method.changed_settings})


def resolve_config(options: FitOptions, source: Source) -> FitConfig:
    """Apply to a preset, in order: a recipe file, the dedicated options, and `--set`."""
    check_range("--seed", options.seed, 0, 2**32 - 1)
    if options.validate_every is not None:
        check_range("--validate-every", options.validate_every, 1, 100_000)
    recipe_file, assignments = _read_file_values(options.recipe), parse_overrides(options.set)
    dedicated = _get_dedicated_values(options)
    for key in dedicated.keys() & assignments.keys():
        raise PasError(f"--set {key} repeats an option of its own. Give it one value.")
    preset = str(recipe_file.pop("base", ""))
    overrides = recipe_file | dedicated | assignments
    method_keys = [key for key in overrides if key.startswith(_METHOD_PREFIX)]
    method_values = {key.removeprefix(_METHOD_PREFIX): overrides.pop(key) for key in method_keys}
    methods = select_methods(options.method, options.teacher, method_values)
    if options.name is not None:
        check_representation_name(options.name)
        if len(methods) > 1:
            raise PasError(f"--name {options.name} names one representation, not several methods.")

    if isinstance(options.recipe, str) and not _is_recipe_file(options.recipe):
        preset = options.recipe
    spec = parse_backbone(overrides["backbone"]) if "backbone" in overrides else None
    preset = preset or _select_default_preset(source, spec, overrides.get("frozen", False))
    recipe = get_registry_entry("recipe", preset, RECIPES)
    if isinstance(options.recipe, Recipe):
        recipe = options.recipe
    elif source.benchmark and preset == "paper":
        recipe = replace(recipe, epochs=BENCHMARKS[source.benchmark].paper_epochs)
    spec = spec or parse_backbone(recipe.backbone)
    values = overrides | {"backbone": spec.name}
    if options.epochs is not None:  # It sets the epochs of every schedule, unlike --set epochs.
        values = {f"{n}.epochs": options.epochs for n in ("feat", "metaoptnet")} | {
            key: value
            for key, value in values.items()
            if key in assignments or ".epochs" not in key
        }
    recipe = apply_overrides(recipe, values | ({"frozen": True} if spec.kind == "stored" else {}))
    methods = [m.drop_unneeded_teacher(recipe, bool(options.teacher)) for m in methods]

    shots = parse_integers("--shots", _DEFAULT_SHOTS if options.shots is None else options.shots)
    for count in shots:
        check_range("--shots", count, 1, 100)
    config = FitConfig(
        options, source, methods, spec, recipe, preset, overrides, [*dict.fromkeys(shots)]
    )
    _check_backbone_options(config)
    _check_method_options(config, {*dedicated, *assignments})
    return config


def _is_recipe_file(recipe: object) -> bool:
    return isinstance(recipe, os.PathLike) or (isinstance(recipe, str) and recipe.endswith(".toml"))


def _read_file_values(recipe: Any) -> Overrides:
    return read_recipe_file(Path(recipe)) if _is_recipe_file(recipe) else {}


def _get_dedicated_values(options: FitOptions) -> Overrides:
    """The recipe's fields that have an option of their own, if it was given."""
    names = ("backbone", "epochs", "image_size", "student_batch")
    values = {name: getattr(options, name) for name in names} | {"frozen": options.freeze or None}
    if options.spare_rows is not None:
        values["spare_rows"] = parse_integers("--spare-rows", options.spare_rows)
    return {name: value for name, value in values.items() if value is not None}


def _select_default_preset(source: Source, backbone: BackboneSpec | None, is_frozen: bool) -> str:
    kind = backbone.kind if backbone else "scratch"
    if is_frozen or kind == "stored":
        return "adapter"
    if kind == "pretrained":
        return "finetune"
    return "paper" if source.benchmark else "small"


def _check_backbone_options(config: FitConfig) -> None:
    backbone, source, options = config.backbone, config.source, config.options
    if config.recipe.frozen and backbone.kind == "scratch":
        raise PasError(f"{backbone.name} starts untrained, so it cannot be frozen. Try dinov2.")
    if config.recipe.optimiser == "muon" and backbone.kind != "scratch":
        raise PasError(
            f"The optimiser muon rescales the filters, which would erase {backbone.name}. Use "
            "--recipe finetune or adapter."
        )
    for name in ("image_scales", "view_scales") if backbone.kind == "pretrained" else ():
        if set(getattr(config.recipe, name)) != {1}:
            raise PasError(f"{name} must be 1 for {backbone.name}, which expects one image size.")
    if config.recipe.frozen and options.flip is not None:
        raise PasError("--flip has no effect on a frozen backbone. Remove it.")
    unused = ["weights"] * (options.weights is not None and backbone.kind != "pretrained")
    if backbone.kind == "stored" or (backbone.kind == "scratch" and not source.is_custom_data):
        unused += ["image_size"] * (config.image_size is not None)
    if backbone.kind == "stored":
        names = (field.name for field in fields(Source) if field.name != "split_seed")
        unused += source.list_explicit_fields(names)
    for option in (name.replace("_", "-") for name in unused):
        raise PasError(f"--{option} has no effect on {backbone.name} with these images. Remove it.")


def _check_method_options(config: FitConfig, explicit_keys: set[str]) -> None:
    """`explicit_keys` are the recipe's fields that options gave. A file may have unused ones."""
    options, methods = config.options, config.methods
    stages: list[TrainingStage] = [
        stage for m in methods for stage in m.method.build_stages(config.recipe, config.shots)
    ]
    for method in methods if config.source.has_standard_split else ():
        # Of the methods that read parents, only the students cannot do without coarse images.
        if method.method.teacher_method and not (method.source_digest or method.is_optional):
            raise PasError(
                f"{config.source.benchmark} has no coarse images for {method.name} to train on. "
                "Pass --method baseline, feat, metaoptnet or your own."
            )
    episodic = [stage for stage in stages if stage.recipe.episodic]
    if episodic and config.backbone.kind != "scratch":
        raise PasError(
            f"{episodic[0].method.name} trains its backbone from scratch, so --backbone cannot be "
            f"{config.backbone.name}."
        )
    names = {stage.classifier for stage in episodic}
    is_used = {
        "spare_rows": any(stage.recipe.spare_rows for stage in stages),
        "student_batch": any(m.method.teacher_method for m in methods),
        "skips_teacher": not options.teacher and any(stage.recipe.spare_rows for stage in stages),
        "filter_rate": config.recipe.optimiser == "muon",
        **dict.fromkeys(_IMAGE_KEYS, not config.recipe.frozen),
        "coarse_batch": any(m.method.supervision in ("coarse", "unlabelled") for m in methods),
        "anchor": config.recipe.frozen,
        "feat": "feat" in names,
        "metaoptnet": "svm" in names,
    }
    unused = [key for key in sorted(explicit_keys) if not is_used.get(key.partition(".")[0], True)]
    unused += ["--no-pool"] * (options.pool is False and not episodic)
    unused += ["--shots"] * (options.shots is not None and not any(s.shots for s in stages))
    if options.ablation and not any(method.uses_parents for method in methods):
        remaining = options.ablation.drop_coarse_label_settings().settings
        unused += [
            f"--{k.replace('_', '-')}" for k in options.ablation.settings if k not in remaining
        ]
    for name in unused:
        is_dedicated = name in _get_dedicated_values(options)
        option = f"--{name.replace('_', '-')}" if is_dedicated else name
        method_names = ", ".join(method.name for method in methods)
        raise PasError(f"{option} has no effect on {method_names}. Remove it.")
