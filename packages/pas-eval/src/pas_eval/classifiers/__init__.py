"""The registry of built-in classifiers."""

from pas_eval.classifiers.bd_cspn import BDCSPN
from pas_eval.classifiers.calibrated import Calibrated, CalibratedParent
from pas_eval.classifiers.classifier import Classifier
from pas_eval.classifiers.euclidean import Euclidean
from pas_eval.classifiers.feat import FEAT
from pas_eval.classifiers.finetune import Finetune
from pas_eval.classifiers.knn import KNN
from pas_eval.classifiers.laplacian_shot import LaplacianShot
from pas_eval.classifiers.logistic import Logistic
from pas_eval.classifiers.nn_ext import NNExt, NNExtAny
from pas_eval.classifiers.prototype import Prototype
from pas_eval.classifiers.pt_map import PTMAP
from pas_eval.classifiers.ridge import Ridge
from pas_eval.classifiers.semi_supervised import SemiSupervised
from pas_eval.classifiers.simpleshot import SimpleShot
from pas_eval.classifiers.svm import SVM
from pas_eval.classifiers.tim import TIM
from pas_eval.classifiers.transductive_finetuning import TransductiveFinetuning

CLASSIFIERS: dict[str, type[Classifier]] = {
    classifier_type.name: classifier_type
    for classifier_type in (
        Prototype,
        NNExt,
        NNExtAny,
        Euclidean,
        SimpleShot,
        KNN,
        Ridge,
        Logistic,
        SVM,
        FEAT,
        Finetune,
        BDCSPN,
        LaplacianShot,
        TIM,
        TransductiveFinetuning,
        PTMAP,
        Calibrated,
        CalibratedParent,
        SemiSupervised,
    )
}
