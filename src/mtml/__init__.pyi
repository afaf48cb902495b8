from . import datasets as datasets
from . import exceptions as exceptions
from . import plot as plot
from . import theory as theory
from .columns.encoder import TableEncoder as TableEncoder
from .exceptions import DataWarning as DataWarning
from .io.description import describe as describe
from .io.export import export_faiss as export_faiss
from .io.export import export_transform as export_transform
from .io.model_file import load as load
from .io.model_file import save as save
from .io.reading.files import read_table as read_table
from .learners.adapter.learner import MultitaskAdapter as MultitaskAdapter
from .learners.auto.learner import AutoMetric as AutoMetric
from .learners.bayesian.learner import BayesianMultitaskMetric as BayesianMultitaskMetric
from .learners.boost.learner import BoostMetric as BoostMetric
from .learners.boost.learner import MultitaskBoostMetric as MultitaskBoostMetric
from .learners.discriminant import MultitaskLDA as MultitaskLDA
from .learners.euclidean import Euclidean as Euclidean
from .learners.feature_weights import MultitaskFeatureWeights as MultitaskFeatureWeights
from .learners.hinge import MultitaskHingeMetric as MultitaskHingeMetric
from .learners.itml import ITML as ITML
from .learners.large_margin import LMNN as LMNN
from .learners.large_margin import MultitaskGPML as MultitaskGPML
from .learners.large_margin import MultitaskLMNN as MultitaskLMNN
from .learners.online import FRML as FRML
from .learners.online import LORETA as LORETA
from .learners.scml import MultitaskSCML as MultitaskSCML
from .learners.wrappers import PerTask as PerTask
from .learners.wrappers import Pooled as Pooled
from .neighbors.class_specific import (
    ClassSpecificKNeighborsClassifier as ClassSpecificKNeighborsClassifier,
)
from .neighbors.classifier import MultitaskKNeighborsClassifier as MultitaskKNeighborsClassifier
from .neighbors.search import MultitaskNearestNeighbors as MultitaskNearestNeighbors
from .predictors.classifier import AutoClassifier as AutoClassifier
from .predictors.regressor import AutoRegressor as AutoRegressor
from .report.comparison import Comparison as Comparison
from .selection.compare import compare as compare
from .selection.scoring import make_task_scorer as make_task_scorer
from .selection.splitting import TaskStratifiedKFold as TaskStratifiedKFold
from .selection.splitting import stack_labels as stack_labels

__version__: str
