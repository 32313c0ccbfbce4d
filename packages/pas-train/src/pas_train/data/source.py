"""`Source`: the options that select the images and their split."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pas_store.utils.errors import PasError, check_range, get_registry_entry
from pas_store.utils.files import StrPath
from pas_store.utils.parsing import parse_fraction
from pas_train.data.benchmarks import BENCHMARKS
from pas_train.data.custom.listing import POOLED_PARTS
from pas_train.data.split import ROLES, Fractions

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.\w+|7z|rar)$", re.I)
_LABEL_SOURCE_FIELDS = ["novel_data", "coarse_data", "coarse_depth"]
COLUMN_FIELDS = ["path_column", "fine_column", "coarse_column", "split_column"]
FRACTION_FIELDS = ["novel_fraction", "seen_fraction", "reference_fraction", "query_fraction"]
DRAW_FIELDS = [*FRACTION_FIELDS, "validation_fraction", "val_as_validation"]


@dataclass(frozen=True)
class Source:
    """The options that select the images and their split. See also docs/data.md.

    A column is a header name, or a 1-based position in a table with no header. A fraction may also
    be text, such as "1/3".

    Attributes:
        data: A directory of `<parent>/<class>/<image>`, a CSV or parquet table of images, or the
            files of `benchmark`. If both are `None`, the built-in data is used.
        benchmark: One of the paper's, "cifar100-cl", "inat2019-cl" or "tiered-imagenet-cl"; or a
            standard one, "cifar-fs", "fc100", "mini-imagenet", "tiered-imagenet" or "cub".
        class_table: A table of each class's parent, for class directories or tieredImageNet-CL.
        split: A table of `id` and `split`, or a directory with base.csv, novel_seen.csv and
            novel_unseen.csv, to use instead of drawing the split or the class roles.
        split_seed: The seed for drawing the split and the ablations.
        novel_data: The images of the novel classes. Those of `data` are then the base classes.
        coarse_data: A directory of `<parent>/<image>`: more images with only a coarse label.
        coarse_depth: The directory level that holds the parents, where 1 is the top level.
        image_root: The directory that a table's paths start from. Defaults to the table's.
        path_column: The table's column of image paths.
        fine_column: The table's column of classes.
        coarse_column: The table's column of parents.
        split_column: The table's column of splits.
        skip_unreadable: Whether to skip images that cannot be decoded, instead of raising.
        deploy: True to train on every image, false to hold out classes for a study. Defaults to
            true if some images have no fine label and no split or fraction is specified.
        novel_fraction: The fraction of each parent's classes that are novel, rounded down. Defaults
            to 0.6, or to the benchmark's value.
        seen_fraction: The fraction of each parent's novel classes, rounded up, that also provide
            coarse images. Defaults to 0.5.
        reference_fraction: The fraction of a class's images that are references. Defaults to 0.2.
        query_fraction: The fraction of a class's images that are queries. Defaults to 0.2.
        train_on_test: Whether to pool the images of the parts val and test with those of train.
        unknown_labels: The only labels that mean "unknown", comma-separated or as a list, instead
            of the defaults such as NA and -1.
        validation_fraction: The fraction of the base classes, rounded down, that become validation
            classes instead. If every class is novel, it is a fraction of those.
        val_as_validation: Whether the classes of the part val are validation classes, not novel.
    """

    data: StrPath | None = None
    benchmark: str | None = None
    class_table: StrPath | None = None
    split: StrPath | None = None
    split_seed: int = 0
    novel_data: StrPath | None = None
    coarse_data: StrPath | None = None
    coarse_depth: int | None = None
    image_root: StrPath | None = None
    path_column: str | int | None = None
    fine_column: str | int | None = None
    coarse_column: str | int | None = None
    split_column: str | int | None = None
    skip_unreadable: bool = False
    deploy: bool | None = None
    novel_fraction: float | None = None
    seen_fraction: float | None = None
    reference_fraction: float | None = None
    query_fraction: float | None = None
    train_on_test: bool = False
    unknown_labels: str | Sequence[str] | None = None
    validation_fraction: float | None = None
    val_as_validation: bool = False

    def __post_init__(self) -> None:
        check_range("split seed", self.split_seed, 0, 2**32 - 1)
        benchmark = (
            None
            if self.benchmark is None
            else get_registry_entry("benchmark", self.benchmark, BENCHMARKS)
        )
        if benchmark and not benchmark.is_downloadable and self.data is None:
            raise PasError(
                f"{self.benchmark} cannot be downloaded automatically. {benchmark.data_hint}"
            )
        if self.split and not Path(self.split).exists():
            raise PasError(f"There is no split at {self.split}. Check --split.")
        if self.data is not None and not Path(self.data).exists():
            raise PasError(f"There is no directory or table at {self.data}. Check --data.")
        for path in (self.data, self.novel_data, self.coarse_data):
            if path and _ARCHIVE_SUFFIX.search(str(path)) and Path(path).is_file():
                raise PasError(f"{path} is an archive. Extract it, and pass the directory.")
        if not self.is_custom_data:
            custom_data_fields = [
                *_LABEL_SOURCE_FIELDS,
                *COLUMN_FIELDS,
                "image_root",
                "skip_unreadable",
                "unknown_labels",
                "val_as_validation",
            ]
            custom_data_fields += ["class_table"] * (not benchmark or not benchmark.has_class_table)
            self.reject_explicit_fields(
                custom_data_fields, "is for your own images: pass --data and no --benchmark"
            )
        elif not Path(self.data or "").is_file():
            table_fields = ["path_column", "split_column", "image_root"]
            table_fields += COLUMN_FIELDS * (not self.class_table)
            self.reject_explicit_fields(table_fields, "is for a table, but --data is a directory")
        if self.deploy:
            self.reject_explicit_fields(
                ["split", *DRAW_FIELDS], "holds out images, but --deploy holds out none"
            )
        if self.has_standard_split:
            self.reject_explicit_fields(
                DRAW_FIELDS, f"has no effect on {self.benchmark}, whose split is published"
            )
        if self.val_as_validation:
            self.reject_explicit_fields(
                ["split", "validation_fraction"], "conflicts with --val-as-validation. Remove one"
            )
        _ = self.fractions

    @property
    def is_custom_data(self) -> bool:
        """Whether the images are the user's, not a benchmark or the built-in data."""
        return self.data is not None and self.benchmark is None

    @property
    def has_standard_split(self) -> bool:
        """Whether the split is a standard benchmark's published one, with no coarse images."""
        is_standard = self.benchmark is not None and BENCHMARKS[self.benchmark].is_standard
        return is_standard and not (self.split or self.deploy)

    @property
    def fractions(self) -> Fractions:
        """The parsed fractions that a study holds out."""
        values = {
            name.split("_")[0]: getattr(self, name)
            for name in self.list_explicit_fields([*FRACTION_FIELDS, "validation_fraction"])
        }
        return Fractions(
            **{name: parse_fraction(f"--{name}-fraction", value) for name, value in values.items()}
        )

    def list_explicit_fields(self, names: Iterable[str]) -> list[str]:
        """List the fields that differ from their defaults.

        Args:
            names: The field names to check.

        Returns:
            The matching names, in the order of `names`.
        """
        return [name for name in names if getattr(self, name) != getattr(Source, name)]

    def list_input_files(self) -> list[Path]:
        """List the paths that this source may read, which no output may overwrite."""
        paths = [self.data, self.novel_data, self.class_table, self.split]
        directories = [self.class_table, self.split, self.benchmark and self.data]
        names = [name.replace("-", "_") for name in (*ROLES, *POOLED_PARTS)]
        nested_tables = [
            Path(directory, f"{name}.csv")
            for directory in directories
            if directory
            for name in names
        ]
        return [*(Path(path) for path in paths if path), *nested_tables]

    def reject_explicit_fields(self, names: list[str], reason: str) -> None:
        """Raise `PasError` if a field differs from its default.

        Args:
            names: The field names to check.
            reason: The rest of the message, after the option's name.
        """
        if explicit_fields := self.list_explicit_fields(names):
            raise PasError(f"--{explicit_fields[0].replace('_', '-')} {reason}.")
