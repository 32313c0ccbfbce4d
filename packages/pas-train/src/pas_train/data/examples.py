"""Loads directories of reference, query and coarse images, for `embed`."""

from pathlib import Path

from pas_store.labels import LabelParser
from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath
from pas_train.data.custom.directories import (
    list_coarse_directory,
    list_labelled_directory,
    list_query_directory,
)
from pas_train.data.custom.listing import Listing
from pas_train.data.explicit_split import assign_splits
from pas_train.data.source import Source
from pas_train.data.split import SplitImages
from pas_train.runtime.distributed import DistributedContext
from pas_train.runtime.progress import Progress


def load_references_and_queries(
    references: StrPath | None,
    queries: StrPath | None,
    source: Source,
    progress: Progress,
    distributed: DistributedContext,
) -> SplitImages:
    """Load the `references` and `queries` directories, of which one may be `None`.

    An image's id is its path, starting with the directory as passed, so that it can be opened.
    """
    reference_root = None if references is None else Path(references)
    query_root = None if queries is None else Path(queries)
    roots = [path.resolve() for path in (reference_root, query_root) if path]
    listing = Listing([])
    if len(set(roots)) < len(roots):
        raise PasError(
            f"--references and --queries are the same directory, {roots[0]}. Pass two different "
            "directories."
        )
    parser = LabelParser(source.unknown_labels)
    if reference_root:
        listing = list_labelled_directory(reference_root, parser, roots[1:]).resolve_labels(parser)
        listing = listing.assign_part("reference").add_id_prefix(_format_id_prefix(reference_root))
        if unlabelled_ids := [entry.id for entry in listing.entries if not entry.path[-1]]:
            raise PasError(
                f"{unlabelled_ids[0]} is in no class directory. Put each class in a separate "
                "directory. " + " ".join(parser.notes)
            )
    if query_root:
        classes = {entry.path for entry in listing.entries}
        prefix = _format_id_prefix(query_root)
        listing += list_query_directory(query_root, parser, classes, roots[:-1]).add_id_prefix(
            prefix
        )
    listing = listing.resolve_labels(parser)
    images = listing.load_images(
        roots[-1].name, repr(roots), None, source.skip_unreadable, progress, distributed
    )
    del listing  # For a million images, its entries take 100 MB.
    return assign_splits(images, dict(enumerate(images.parts)), {}, progress)


def load_coarse_images(
    directory: StrPath, source: Source, progress: Progress, distributed: DistributedContext
) -> SplitImages:
    """Load a `directory` of `<parent>/<image>` as the coarse split, with ids as for references."""
    root, parser = Path(directory), LabelParser(source.unknown_labels)
    listing = list_coarse_directory(root, parser, ()).add_id_prefix(_format_id_prefix(root))
    images = listing.resolve_labels(parser).load_images(
        root.resolve().name,
        str(root.resolve()),
        None,
        source.skip_unreadable,
        progress,
        distributed,
    )
    return SplitImages.from_assignments(images, dict.fromkeys(range(len(images.ids)), "coarse"), {})


def _format_id_prefix(directory: Path) -> str:
    return f"{directory.as_posix()}/".removeprefix("./")
