"""Loads the images that a `Source` names."""

from dataclasses import replace
from pathlib import Path

from pas_store.labels import LabelParser
from pas_store.utils.files import StrPath
from pas_train.data.benchmarks import BENCHMARKS
from pas_train.data.custom.directories import (
    apply_class_table,
    list_coarse_directory,
    list_labelled_directory,
)
from pas_train.data.custom.image_tables import Columns, read_class_parents, read_image_table
from pas_train.data.custom.listing import Listing
from pas_train.data.images import LabelledImages
from pas_train.data.source import COLUMN_FIELDS, Source
from pas_train.runtime.distributed import SINGLE_PROCESS, DistributedContext
from pas_train.runtime.progress import Progress


def load_source_images(
    source: Source,
    side: int | None,
    progress: Progress,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> LabelledImages:
    """Decode the benchmark, the user's images or the built-in data.

    `side` is that of the user's images, in pixels. With `None`, they are validated by all the
    processes of `distributed`, and their pixels are not kept.
    """
    data, table = _to_optional_path(source.data), _to_optional_path(source.class_table)
    if source.benchmark is not None:
        return BENCHMARKS[source.benchmark].load_images(data, table, progress)
    if data is not None:
        resolved_path = data.resolve()
        listing = _build_listing(source, data)
        return listing.load_images(
            resolved_path.name,
            str(resolved_path),
            side,
            source.skip_unreadable,
            progress,
            distributed,
        )
    from pas_train.data.benchmarks.glyphs import generate_glyphs

    progress.log(
        "Using the built-in data: distorted characters, whose coarse label is their script.\n"
        "For your images, pass --data: a directory of <parent>/<class>/<image>, or a table."
    )
    return generate_glyphs()


def _build_listing(source: Source, data: Path) -> Listing:
    """List the files and labels of `data`, merged with `novel_data` and `coarse_data`."""
    columns = Columns(*(getattr(source, name) for name in COLUMN_FIELDS))
    novel_path, coarse_path, table_path = map(
        _to_optional_path, (source.novel_data, source.coarse_data, source.class_table)
    )
    parser = LabelParser(source.unknown_labels)
    other_roots = [path for path in (novel_path, coarse_path) if path]

    def read_listing(path: Path) -> Listing:
        if not path.is_file():
            excluded = [root for root in other_roots if root != path]
            return list_labelled_directory(path, parser, excluded)
        image_columns = replace(columns, coarse=None) if table_path else columns
        return read_image_table(path, _to_optional_path(source.image_root), image_columns, parser)

    listing = read_listing(data)
    if source.val_as_validation:
        listing = listing.assign_val_to_validation()
    if novel_path:
        novel_listing = read_listing(novel_path).assign_part("novel").add_id_prefix("novel:")
        listing = listing.assign_part("base") + novel_listing
    if table_path:
        listing = apply_class_table(
            listing, table_path, read_class_parents(table_path, columns, parser)
        )
    if coarse_path:
        classes = {entry.path for entry in listing.entries}
        listing += list_coarse_directory(coarse_path, parser, classes).add_id_prefix("coarse:")
    listing = listing.resolve_labels(parser).pool_parts()
    listing.check_validation_classes()
    return listing if source.coarse_depth is None else listing.set_coarse_depth(source.coarse_depth)


def _to_optional_path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)
