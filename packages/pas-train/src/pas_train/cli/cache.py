"""`pas-train cache`."""

from typing import Annotated

from rich.filesize import decimal
from typer import Option

from pas_train.data.cache_directory import clear_cache, get_cache_directory, measure_cache


def run_cache(
    clear: Annotated[
        bool, Option("--clear", help="Delete it. Stores, models and downloads are kept.")
    ] = False,
) -> None:
    """Show the size of the cache of embeddings and decoded images, or clear it."""
    sizes = measure_cache()
    total = decimal(sum(sizes.values()))
    if clear:
        clear_cache()
        print(f"Deleted {total} in {get_cache_directory()}.")
        return
    print(f"The cache in {get_cache_directory()} has {total}:")
    for kind, size in sizes.items():
        print(f"  {kind:<18}{decimal(size):>10}")
