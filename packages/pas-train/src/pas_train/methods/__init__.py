"""The registry of training methods."""

from pas_train.methods.baseline import Baseline
from pas_train.methods.feat import FEAT
from pas_train.methods.metaoptnet import MetaOptNet
from pas_train.methods.method import Method
from pas_train.methods.pas import PAS
from pas_train.methods.pas_plus import PASPlus
from pas_train.methods.repr_coarse import ReprCoarse
from pas_train.methods.repr_multi import ReprMulti
from pas_train.methods.self_training import SelfTraining
from pas_train.methods.upper_bound import UpperBound

TABLE_2: list[type[Method]] = [Baseline, ReprCoarse, SelfTraining, ReprMulti, PAS, UpperBound]
"""The paper's six representations, in its order. `--method all` selects them."""

_OTHER_METHODS: list[type[Method]] = [PASPlus, MetaOptNet, FEAT]

METHODS = {method.name: method for method in TABLE_2 + _OTHER_METHODS}
"""The built-in methods by name."""

TEACHER_METHODS = {name: METHODS[name] for name in ("baseline", "repr-multi", "pas", "pas-plus")}
"""Those whose head is a cosine head over the base classes."""
