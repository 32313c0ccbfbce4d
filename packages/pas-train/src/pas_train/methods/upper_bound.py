"""Upper Bound: the Baseline with every training image finely labelled.

It is the only built-in method that reads the withheld labels, so it is a reference, not a rival.
"""

from pas_train.methods.baseline import Baseline


class UpperBound(Baseline):
    """Mean cross-entropy of the fine labels of the base and the coarse split."""

    supervision = "withheld"
