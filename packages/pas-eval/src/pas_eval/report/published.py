"""The results of Phoo and Hariharan, ICCV 2021, by benchmark and method."""

from dataclasses import dataclass, field

type ValuesByMethod = dict[str, tuple[float, ...]]


@dataclass(frozen=True)
class PublishedResults:
    """Each method's values, in the order of the table's columns."""

    all_way: ValuesByMethod = field(default_factory=dict)
    """Table 2: novel, novel-seen and novel-unseen, each at 1, 5 and all shots."""
    five_way: ValuesByMethod = field(default_factory=dict)
    """Table 3: 1 and 5 shots."""
    ami: ValuesByMethod = field(default_factory=dict)
    """Table 4: before and after filtering."""
    nn_ext: ValuesByMethod = field(default_factory=dict)
    """The supplement's Table 1: no extension, NN-Ext and NN-Ext-Any."""


PUBLISHED = {
    "inat2019-cl": PublishedResults(
        {
            "baseline": (20.46, 39.22, 57.22, 28.68, 50.68, 67.25, 28.14, 50.37, 67.49),
            "repr-coarse": (19.89, 29.32, 41.72, 33.5, 44.62, 57.62, 28.09, 40.32, 51.39),
            "self-training": (22.94, 42.17, 59.69, 33.18, 54.79, 69.85, 29.95, 52.11, 69.87),
            "repr-multi": (24.72, 41.42, 57.34, 38.24, 56.77, 70.72, 32.03, 51.21, 65.88),
            "pas": (25.21, 43.27, 61.04, 39.06, 58.76, 73.63, 30.91, 51.85, 69.12),
            "upper-bound": (27.3, 47.98, 64.2, 41.64, 64.61, 75.36, 30.71, 53.77, 72.29),
        },
        {
            "metaoptnet": (59.32, 72.92),
            "feat": (62.76, 76.45),
            "baseline": (57.07, 73.68),
            "repr-coarse": (54.43, 65.29),
            "self-training": (60.19, 75.82),
            "repr-multi": (59.06, 73.74),
            "pas": (59.74, 74.88),
            "upper-bound": (62.64, 78.52),
        },
        {"pas": (0.4258, 0.726)},
        {
            "baseline": (20.46, 26.31, 16.02),
            "repr-coarse": (19.89, 22.1, 15.72),
            "self-training": (22.94, 28.83, 17.81),
            "repr-multi": (24.72, 29.57, 18.73),
            "pas": (25.21, 30.98, 19.47),
            "upper-bound": (27.3, 34.99, 20.85),
        },
    ),
    "tiered-imagenet-cl": PublishedResults(
        {
            "baseline": (32.16, 53.36, 68.97, 41.22, 62.92, 77.19, 54.19, 75.5, 85.51),
            "repr-coarse": (25.69, 37.19, 49.76, 38.14, 48.83, 62.55, 41.64, 55.7, 66.32),
            "self-training": (35.49, 57.26, 70.87, 48.12, 69.11, 80.6, 54.71, 75.89, 86.08),
            "repr-multi": (37.16, 57.27, 70.2, 49.54, 68.38, 80.28, 53.28, 72.94, 83.31),
            "pas": (38.11, 59.08, 71.84, 50.6, 69.52, 80.4, 53.18, 74.68, 85.12),
            "upper-bound": (42.86, 65.68, 76.71, 60.03, 80.67, 87.14, 55.94, 76.96, 86.55),
        },
        {
            "metaoptnet": (59.12, 73.96),
            "feat": (67.6, 82.05),
            "baseline": (65.17, 81.09),
            "repr-coarse": (56.92, 68.28),
            "self-training": (68.35, 83.42),
            "repr-multi": (66.51, 81.76),
            "pas": (68.02, 83.26),
            "upper-bound": (73.03, 87.34),
        },
        {"pas": (0.462, 0.7352)},
    ),
    "cifar100-cl": PublishedResults(
        {
            "baseline": (20.32, 33.24, 42.67, 25.5, 39.95, 50.45, 34.37, 51.8, 64.0),
            "repr-coarse": (31.56, 38.9, 47.87, 45.74, 53.36, 63.1, 37.52, 50.65, 55.2),
            "self-training": (25.68, 42.43, 54.93, 32.96, 51.42, 63.3, 38.24, 57.51, 69.5),
            "repr-multi": (34.99, 46.3, 55.07, 49.18, 60.51, 69.2, 39.0, 53.69, 61.2),
            "pas": (35.0, 48.42, 58.37, 48.57, 61.95, 72.65, 37.92, 54.91, 65.1),
            "upper-bound": (51.83, 64.97, 69.17, 73.75, 85.02, 85.45, 36.53, 56.25, 70.3),
        },
        {
            "metaoptnet": (51.57, 63.9),
            "feat": (55.65, 71.05),
            "baseline": (51.28, 67.01),
            "repr-coarse": (57.76, 67.18),
            "self-training": (57.92, 73.76),
            "repr-multi": (60.81, 72.48),
            "pas": (60.82, 73.37),
            "upper-bound": (72.78, 84.34),
        },
        {"pas": (0.3695, 0.8293)},
    ),
}
