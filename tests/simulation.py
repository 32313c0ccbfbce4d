"""Measures whether the image intervals have 95% coverage: `nox -s intervals`.

A synthetic data set is a distribution of Gaussian classes. Its true accuracy is computed in NumPy
on so many new references and queries that the error is negligible. Each trial then draws one finite
sample, and scores it through the public API of pas-eval.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

import pas_eval

MIN_COVERAGE, MAX_COVERAGE = 93, 97


@dataclass(frozen=True)
class SyntheticDataset:
    name: str
    references: tuple[int, ...]
    queries: tuple[int, ...]
    width: int
    signal: float
    shots: tuple = (1, 5, "all")
    protocol: dict = field(default_factory=dict)
    paired: bool = False
    """Score the difference that results from dropping a quarter of the features."""

    @cached_property
    def centres(self):
        return self.signal * np.random.default_rng(0).normal(size=(len(self.queries), self.width))

    def sample_embeddings(self, rng, labels):
        noise = rng.standard_normal((*labels.shape, self.width), np.float32)
        return noise + self.centres.astype(np.float32)[labels]

    def build_views(self, embeddings):
        return [embeddings, embeddings[..., : 3 * self.width // 4]][: 1 + self.paired]

    def compute_true_accuracy(self, shots, task_count):
        rng, classes, scores = np.random.default_rng(1), np.arange(len(self.queries)), []
        ways = self.protocol.get("ways", len(classes))
        for _ in range(task_count // 500):
            task = rng.permuted(np.tile(classes, (500, 1)), axis=1)[:, :ways]
            sizes = np.array(self.references)[task] if shots == "all" else np.full_like(task, shots)
            references = self.sample_embeddings(rng, task[..., None].repeat(sizes.max(), 2))
            is_drawn = (np.arange(sizes.max()) < sizes[..., None])[..., None]
            accuracies = []
            for rows, queries in zip(
                self.build_views(references),
                self.build_views(self.sample_embeddings(rng, task.repeat(20, 1))),
                strict=True,
            ):
                prototypes = normalize_rows((normalize_rows(rows) * is_drawn).sum(2))
                predictions = (queries @ prototypes.transpose(0, 2, 1)).argmax(2)
                accuracies.append((predictions == np.arange(ways).repeat(20)).mean())
            scores.append(accuracies[0] - sum(accuracies[1:]))
        return 100 * np.mean(scores)

    def compute_estimates(self, seed):
        """Return the mean, the paper's interval and the image interval per shot count."""
        rng = np.random.default_rng([2, seed])
        labels = [np.arange(len(sizes)).repeat(sizes) for sizes in (self.references, self.queries)]
        references, queries = (
            self.build_views(self.sample_embeddings(rng, column)) for column in labels
        )
        arrays = [
            pas_eval.Arrays(r, labels[0], q, labels[1], name=name)
            for name, r, q in zip("ab", references, queries, strict=False)
        ]
        settings = {"shots": self.shots, "seed": seed, "threads": 1, **self.protocol}
        if self.paired:
            comparison = pas_eval.compare("a", "b", arrays, **settings)
            return [(d.difference, d.ci95, d.ci95_images) for d in comparison]
        evaluate = pas_eval.n_way if "ways" in settings else pas_eval.all_way
        return [(r.mean, r.ci95, r.ci95_images) for r in evaluate(arrays, **settings)]

    def measure_coverage(self, sample_count, task_count=20_000):
        """Return the (shots, 2) coverage of the paper's and the image interval, in percent."""
        estimates = np.array([self.compute_estimates(seed) for seed in range(sample_count)])
        errors = np.abs(
            estimates[..., :1]
            - [[self.compute_true_accuracy(shots, task_count)] for shots in self.shots]
        )
        return 100 * (errors <= estimates[..., 1:]).mean(0)


def normalize_rows(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


FIVE_WAY = {"ways": 5, "max_parents": None, "runs": 2000}
UNEQUAL_SIZES = (8, 12, 16, 20, 25, 30, 40, 50, 60, 90)
DATASETS = [
    SyntheticDataset("20 classes, 40 + 40 images", (40,) * 20, (40,) * 20, 32, 0.4),
    SyntheticDataset(
        "10 classes of 8 to 90 + 90 to 8", UNEQUAL_SIZES, UNEQUAL_SIZES[::-1], 16, 0.6
    ),
    SyntheticDataset("20 classes, 16 + 16, easy", (16,) * 20, (16,) * 20, 32, 0.6),
    SyntheticDataset("10 classes, 20 + 100, hard", (20,) * 10, (100,) * 10, 64, 0.18),
    SyntheticDataset("Paired difference", (40,) * 20, (40,) * 20, 32, 0.4, paired=True),
    SyntheticDataset("5-way", (40,) * 20, (40,) * 20, 32, 0.4, (1, 5), FIVE_WAY),
    SyntheticDataset(
        "5-way, 15 queries, one pool",
        (20,) * 20,
        (20,) * 20,
        32,
        0.4,
        (1, 5),
        FIVE_WAY | {"queries": 15, "one_pool": True},
    ),
]

if __name__ == "__main__":
    sample_count, has_failure = int(sys.argv[1]) if sys.argv[1:] else 2000, False
    print("| World | Shots | ± draws covers (%) | ± images covers (%) |\n|---|---:|---:|---:|")
    with ProcessPoolExecutor() as executor:
        coverages = executor.map(
            SyntheticDataset.measure_coverage, DATASETS, [sample_count] * len(DATASETS)
        )
        for dataset, coverage in zip(DATASETS, coverages, strict=True):
            for shots, (run_coverage, image_coverage) in zip(dataset.shots, coverage, strict=True):
                print(
                    f"| {dataset.name} | {shots} | {run_coverage:.1f} | {image_coverage:.1f} |",
                    flush=True,
                )
                has_failure |= not MIN_COVERAGE <= image_coverage <= MAX_COVERAGE
    sys.exit(f"Some coverage is outside {MIN_COVERAGE}–{MAX_COVERAGE}%." if has_failure else 0)
