"""Every step, in the order that a policy takes them. To add one, list it here."""

from tfp_uq.policy.step import Step
from tfp_uq.policy.steps.calibration import Scaling, Temperature
from tfp_uq.policy.steps.context import Context
from tfp_uq.policy.steps.intervals import Intervals
from tfp_uq.policy.steps.operating_point import OperatingPoint
from tfp_uq.policy.steps.referral import Referral
from tfp_uq.policy.steps.sets import RuleOut, Sets
from tfp_uq.policy.steps.spread import Spread
from tfp_uq.policy.steps.unfamiliar import Unfamiliar
from tfp_uq.policy.steps.units import Units

STEPS: list[type[Step]] = [
    Context,
    Units,
    Temperature,
    Scaling,
    Spread,
    OperatingPoint,
    Unfamiliar,
    Sets,
    RuleOut,
    Intervals,
    Referral,
]
