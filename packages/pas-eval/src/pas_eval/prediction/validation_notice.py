"""Tells the user that a prediction, unlike a score, includes a store's validation classes."""

import logging

from pas_store.layout import VALIDATION
from pas_store.reader import Store

_log = logging.getLogger("pas_eval")


def log_validation_notice(store: Store) -> None:
    """Log a notice if the references of `store` include validation classes."""
    if VALIDATION in store.class_sets:
        _log.warning(
            f"Using every class with references in {store.path}, including its "
            f"{len(store.class_sets[VALIDATION]):,} validation classes. For a score to report, "
            "which excludes them, run `pas-eval all-way`."
        )
