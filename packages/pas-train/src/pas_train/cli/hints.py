"""Prints the command to run next."""

import os
import shlex
import sys
from pathlib import Path


def print_next_step(features: Path, name: str, is_predicting: bool = False) -> None:
    """Print the next command for the representation `name`, by the splits of the store."""
    if os.environ.get("RANK", "0") != "0":
        return
    from pas_store.layout import has_standard_protocol
    from pas_store.reader import Store

    opened_store = Store(features)
    splits, store = opened_store.splits, shlex.quote(str(features))
    if "reference" in splits and "query" not in splits:
        hint = f"Make a catalog with: pas-eval enroll --references {store} --out catalog.pas"
    elif "reference" in splits:
        is_standard = has_standard_protocol(opened_store.source)
        hint = f"Score it with: pas-eval {'n-way' if is_standard else 'all-way'} --features {store}"
        hint = (
            f"Name the photos with: pas-eval predict --features {store}" if is_predicting else hint
        )
    elif "base" in splits:
        hint = (
            f"Embed new classes with: pas-train embed --model {name} --model-store {store} "
            "--references EXAMPLES --features examples.zarr"
        )
    elif "coarse" in splits:
        hint = f"Choose images to label with: pas-eval suggest --features {store} --html label.html"
    else:
        hint = f"Name them with: pas-eval predict --features EXAMPLES.zarr --queries {store}"
    print(hint, file=sys.stderr)
