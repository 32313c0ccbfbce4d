"""Time the heads of FEAT and MetaOptNet, against qpth and torch: `nox -s heads`."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import Tensor, nn

import pas_eval
from evaluation import WIDTH, import_cifar_store, measure_best_time
from harness import select_size
from pas_store import Embeddings, Provenance, Representation, Store, add_representation
from pas_train.methods.feat import FeatHead
from pas_train.models.svm import COST, SvmHead

sys.modules["cvxpy"] = ModuleType("cvxpy")  # qpth imports it for a solver that is not used here.
from qpth.qp import QPFunction  # noqa: E402

RUN_COUNT, PEER_RUN_COUNT = select_size((10_000, 1000), smoke=(20, 20))


def compute_qpth_logits(references: Tensor, queries: Tensor) -> Tensor:
    """The SVM's logits, with the dual as one general quadratic program, as in MetaOptNet's code."""
    episode_count, ways, shots, _ = references.shape
    rows, row_count = references.flatten(1, 2), ways * shots
    identity = torch.eye(row_count * ways)
    targets = torch.eye(ways).repeat_interleave(shots, 0).flatten()
    hessian = torch.kron(rows @ rows.mT, torch.eye(ways)) + identity
    equality_matrix = torch.eye(row_count).repeat_interleave(ways, 1)
    terms = (-targets, identity, COST * targets, equality_matrix, torch.zeros(row_count))
    batched_terms = (term.expand(episode_count, *term.shape) for term in terms)
    alpha: Tensor = QPFunction(verbose=-1, maxIter=15)(hessian, *batched_terms)
    return queries @ (rows.mT @ alpha.view(episode_count, row_count, ways))


def time_svm_training() -> tuple[float, float]:
    """PAS's and qpth's seconds on 8 episodes of 5 ways, 10 shots and 6 queries, of width 8,192."""
    rows = (0.2 * torch.randn(8, 5, 1, 8192) + torch.randn(8, 5, 16, 8192)).relu()
    output_gradient = torch.randn(8, 30, 5)

    def run_step(head: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        inputs = rows.clone().requires_grad_()
        logits = head(inputs[:, :, :10], inputs[:, :, 10:].flatten(1, 2))
        (logits * output_gradient).sum().backward()
        assert inputs.grad is not None
        return logits.detach(), inputs.grad

    pas_seconds, pas_outputs = measure_best_time(partial(run_step, SvmHead()))
    peer_seconds, peer_outputs = measure_best_time(partial(run_step, compute_qpth_logits))
    for actual, expected in zip(pas_outputs, peer_outputs, strict=True):
        assert (actual - expected).norm() < 0.05 * expected.norm()
    return pas_seconds, peer_seconds


def add_representation_with_head(path: Path, name: str, head: nn.Module) -> None:
    """Copy the representation "x" to `name`, with the weights of `head`."""
    store = Store(path)
    splits = {s: Embeddings.from_raw(store["x"].raw(s), s) for s in ("reference", "query")}
    weights = {key: value.numpy() for key, value in head.state_dict().items()}
    representation = Representation(splits, Provenance("benchmark"), head=weights, classifier=name)
    add_representation(path, store.layout(), name, representation)


@torch.inference_mode()
def time_torch_loop(head: nn.Module, store: Store, evaluation: pas_eval.Evaluation) -> float:
    """Seconds for the episodes of `evaluation`, unbatched, extrapolated from `PEER_RUN_COUNT`."""
    protocol, runs = evaluation.protocol, np.arange(PEER_RUN_COUNT, dtype=np.int32)
    source = pas_eval.data.open_evaluation_data(store.path, "x")
    references, queries = map(torch.from_numpy, source.sort_column(store["x"].raw, False))
    episodes = [
        (
            torch.tensor(np.array([protocol.draw_references(c, run, 5)[0] for c in task])),
            torch.tensor(np.concatenate([protocol.classes.get_query_rows(c) for c in task])),
        )
        for run, task in zip(
            runs[:, None], protocol.draw_tasks("novel", runs).tolist(), strict=True
        )
    ]
    start, scores = time.perf_counter(), []
    for reference_rows, query_rows in episodes:
        predictions = head(references[reference_rows][None], queries[query_rows][None])[0].argmax(1)
        scores.append((predictions.view(5, -1) == torch.arange(5)[:, None]).float().mean().item())
    seconds = time.perf_counter() - start
    assert abs(np.mean(scores) - evaluation.get().scores.runs[:PEER_RUN_COUNT, 0].mean()) < 1e-3
    return seconds * RUN_COUNT / PEER_RUN_COUNT


def main() -> None:
    torch.manual_seed(0)
    rows = [("SVM, forward and backward", "qpth", *time_svm_training())]
    path = import_cifar_store()
    for name, head in (("svm", SvmHead()), ("feat", FeatHead(WIDTH).eval())):
        add_representation_with_head(path, name, head)
        pas_seconds, evaluation = measure_best_time(
            partial(pas_eval.n_way, path, name, shots=5, runs=RUN_COUNT, image_intervals=False)
        )
        peer_seconds = time_torch_loop(head, Store(path), evaluation)
        title = f"`{name}`, {RUN_COUNT:,} 5-way 5-shot runs"
        rows.append((title, "torch loop", pas_seconds, peer_seconds))
    print("| Job | PAS (s) | Peer | Peer (s) | Ratio |\n|---|---:|---|---:|---:|")
    for title, peer_name, pas_seconds, peer_seconds in rows:
        ratio = peer_seconds / pas_seconds
        print(f"| {title} | {pas_seconds:.3g} | {peer_name} | {peer_seconds:.3g} | {ratio:.1f}× |")


if __name__ == "__main__":
    main()
