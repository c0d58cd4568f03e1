from .metrics import PosteriorTrace as PosteriorTrace
from .metrics import UncertaintyMetrics as UncertaintyMetrics
from .report import UncertaintyReport as UncertaintyReport
