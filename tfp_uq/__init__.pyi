from . import callbacks as callbacks
from . import data as data
from . import evaluation as evaluation
from . import layers as layers
from . import models as models
from . import plots as plots
from . import report as report
from . import tuning as tuning
from .decisions import Decisions as Decisions
from .errors import InputError as InputError
from .inference.gradcam import explain as explain
from .inference.prediction import predict as predict
from .layers.base import set_kl_weight as set_kl_weight
from .policy import Policy as Policy
from .predictions import Predictions as Predictions
from .workflows.audit import audit as audit
from .workflows.cache import cache as cache
from .workflows.compare import compare as compare
from .workflows.demo import demo as demo
from .workflows.embed import embed as embed
from .workflows.export import export as export
from .workflows.study import Study as Study
from .workflows.train import train as train

__version__: str
