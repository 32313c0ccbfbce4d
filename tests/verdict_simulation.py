"""Measures how often equal methods get a verdict or a bold score: `nox -s intervals`.

All methods embed the same images of Gaussian classes, with independent noise. With training seeds,
each model's noise level is drawn from the same distribution.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

import pas_eval
from pas_eval.data.evaluation_data import Origin

MAX_FALSE_PERCENT = 5


@dataclass(frozen=True)
class NullCase:
    name: str
    class_count: int
    query_count: int
    seed_counts: tuple[int, ...] = (1, 1)
    shots: tuple = (1, 5, "all")

    def create_methods(self, seed):
        """Return the `Arrays` of all models, and a `Side` for each method."""
        rng, width = np.random.default_rng([3, seed]), 16
        labels = [np.arange(self.class_count).repeat(n) for n in (12, self.query_count)]
        centres = np.random.default_rng(0).normal(0, 0.5, (self.class_count, width))
        images = [centres[y] + rng.normal(0, 0.7, (len(y), width)) for y in labels]
        classes = list(range(self.class_count))
        sets = {"novel": classes}
        if len(self.shots) > 1:
            sets |= {"novel-seen": classes[::2], "novel-unseen": classes[1::2]}
        arrays, sides = [], []
        for side, count in zip("abcdefgh", self.seed_counts, strict=False):
            sides.append(pas_eval.Side([f"{side}{index}" for index in range(count)]))
            for name in sides[-1].representations:
                noise_level = 0.7 * np.exp(rng.normal(0, 0.25) * (max(self.seed_counts) > 1))
                references, queries = (x + rng.normal(0, noise_level, x.shape) for x in images)
                columns = references, labels[0], queries, labels[1]
                arrays.append(pas_eval.Arrays(*columns, class_sets=sets, name=name))
        return arrays, sides

    def has_false_verdict(self, seed):
        arrays, sides = self.create_methods(seed)
        comparison = pas_eval.compare(*sides, arrays, shots=self.shots, runs=200, threads=1)
        return any(difference.verdict.endswith("better") for difference in comparison)

    def measure_false_percent(self, data_set_count):
        return 100 * np.mean([self.has_false_verdict(seed) for seed in range(data_set_count)])


class NullTable(NullCase):
    def has_false_verdict(self, seed):
        arrays, sides = self.create_methods(seed)
        evaluation = pas_eval.all_way(arrays, shots=self.shots, runs=200, threads=1)
        origins = {
            name: Origin(name, method=name[0], seed=index)
            for side in sides
            for index, name in enumerate(side.representations)
        }
        table = pas_eval.build_score_table(replace(evaluation, origins=origins))
        return any(score.is_best for score in table.scores)


CASES = [
    NullCase("9 rows, 320 queries", 8, 40),
    NullCase("9 rows, 32 queries", 8, 4),
    NullCase("1 row, 320 queries", 8, 40, shots=("all",)),
    NullCase("1 row, 8 queries", 4, 2, shots=(1,)),
    NullCase("1 row, 3 seeds against 1", 8, 100, (3, 1), (5,)),
    NullCase("1 row, 2 seeds against 2", 8, 100, (2, 2), (5,)),
    NullCase("9 rows, 3 seeds against 1", 8, 100, (3, 1)),
]
TABLE_CASES = [
    NullTable("Bold: 2 methods, 1 task", 8, 40, shots=(1,)),
    NullTable("Bold: 2 methods, 9 tasks", 8, 40),
    NullTable("Bold: 6 methods, 1 task", 8, 40, (1,) * 6, (5,)),
    NullTable("Bold: 3 methods of 3 seeds, 1 task", 8, 40, (3, 3, 3), (5,)),
]

if __name__ == "__main__":
    data_set_count = int(sys.argv[1]) if sys.argv[1:] else 1000
    cases = CASES + TABLE_CASES
    with ProcessPoolExecutor() as executor:
        counts = [data_set_count] * len(cases)
        percents = list(executor.map(NullCase.measure_false_percent, cases, counts))
    print("| Table | Tables with a false verdict (%) |\n|---|---:|")
    for case, percent in zip(cases, percents, strict=True):
        print(f"| {case.name} | {percent:.1f} |")
    sys.exit(f"A rate is above {MAX_FALSE_PERCENT}%." if max(percents) > MAX_FALSE_PERCENT else 0)
