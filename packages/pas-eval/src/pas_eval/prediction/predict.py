"""`predict`: classifies the queries of one store by the references of another, or the same."""

import logging

import numpy as np

from pas_eval.data.classes import sort_rows_by_class
from pas_eval.data.stored import create_store_reader, get_class_parents, match_representations
from pas_eval.kernels.parallel import create_executor
from pas_eval.plugins.loader import AnyClassifier, classifier_of
from pas_eval.prediction.confidence import MIN_HELD_OUT
from pas_eval.prediction.predictions import (
    DEFAULT_MIN_CONFIDENCE,
    Predictions,
    check_prediction_options,
)
from pas_eval.prediction.predictor import Predictor
from pas_eval.prediction.validation_notice import log_validation_notice
from pas_eval.scoring.pool_usage import check_pool_is_used
from pas_eval.scoring.prepared_classifier import PreparedClassifier
from pas_store.reader import Store, open_store
from pas_store.taxonomy import UNKNOWN
from pas_store.utils.errors import PasError
from pas_store.utils.files import (
    StrPath,
)

_log = logging.getLogger("pas_eval")


def predict(
    features: StrPath | Store = "store.zarr",
    queries: StrPath | Store | None = None,
    *,
    representation: str | None = None,
    classifier: AnyClassifier = "prototype",
    pool: StrPath | Store | None = None,
    runners_up: int = 2,
    min_confidence: float = DEFAULT_MIN_CONFIDENCE,
    threads: int | None = None,
) -> Predictions:
    """Classify queries by all references of a store.

    The queries are read in blocks, unless the classifier may be transductive.

    Args:
        features: The store of the references, or its path.
        queries: The store of the queries, embedded by the same model. The default is `features`.
        representation: The representation's name. Required if several match.
        classifier: As in `all_way`.
        pool: The store with the base and coarse splits or the trained head, for a classifier that
            uses them. The default is `features`.
        runners_up: The number of further classes per query, at most 100.
        min_confidence: The confidence from which `Predictions.levels` gives a class or a parent.
        threads: The number of threads; by default one per core.

    Returns:
        The classes and confidences of each query.
    """
    check_prediction_options(runners_up, min_confidence)
    store = open_store(features)
    query_store = store if queries is None else open_store(queries)
    for split_store, split in ((store, "reference"), (query_store, "query")):
        if split not in split_store.splits:
            raise PasError(
                f"{split_store.path} has no {split} split. `pas-train embed --references EXAMPLES "
                "--queries PHOTOS` creates both splits, and --queries here selects a store of "
                "queries."
            )
    resolved_classifier = classifier_of(classifier)
    (stored_references, stored_queries) = match_representations(store, query_store, representation)
    trained = pool and match_representations(store, open_store(pool), stored_references.name)[1]
    nodes, inverse = np.unique(store.fine("reference"), return_inverse=True)
    if len(nodes) < 2:
        raise PasError(
            f"Prediction requires references of at least 2 classes, but {store.path} has "
            f"{len(nodes)}."
        )
    log_validation_notice(store)
    order = sort_rows_by_class(labels := inverse.astype(np.int32))
    top_count = min(1 + runners_up, len(nodes))
    reader = create_store_reader(
        stored_references, get_class_parents(store, labels, len(nodes)), trained or None
    )
    if pool:
        check_pool_is_used([resolved_classifier], [reader.origin])
    prepared = PreparedClassifier.create(
        resolved_classifier,
        reader,
        0,
        reader.read_embeddings("reference", resolved_classifier.raw)[order],
    )
    parents = store.taxonomy.parents[nodes]
    with create_executor(threads) as executor:
        predictor = Predictor(prepared, labels[order], top_count, executor)
        chunks = [
            (
                class_indices[:, :top_count].astype(np.int32),
                probabilities[:, :top_count].astype(np.float32),
                scores[:, 0].copy(),
                probabilities.sum(
                    1,
                    np.float32,
                    where=(class_indices >= 0)
                    & (parents[class_indices] == parents[class_indices[:, :1]]),
                ),
            )
            for scores, class_indices, probabilities in predictor.predict_blocks(
                stored_queries.blocks("query", resolved_classifier.raw), executor
            )
        ]
    if not (is_calibrated := predictor.confidence.held_out_count > 0):
        _log.warning(
            f"The confidence is not calibrated: calibration requires {MIN_HELD_OUT} references in "
            "classes that have at least 2."
        )
    names = tuple(store.taxonomy.names[node] for node in nodes)
    classes, confidence, score, parent_confidence = map(np.concatenate, zip(*chunks, strict=True))
    return Predictions(
        query_store.ids("query"),
        names,
        classes,
        confidence,
        score,
        is_calibrated,
        tuple("" if node == UNKNOWN else store.taxonomy.names[node] for node in parents),
        parent_confidence,
        min_confidence,
    )
