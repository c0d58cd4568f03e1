"""A made-up input, task and step, each with its one line of registration. The package knows none of them."""

import contextlib
import dataclasses
from unittest import mock

import numpy as np

from tfp_uq.errors import Unreadable
from tfp_uq.inputs import INPUTS
from tfp_uq.inputs.input import Input
from tfp_uq.policy.step import Step
from tfp_uq.policy.steps import STEPS
from tfp_uq.tasks.classes.coding import Coding
from tfp_uq.tasks.classes.link import Softmax
from tfp_uq.tasks.kinds import TASKS, Kind
from tfp_uq.tasks.risks import MAX_ERROR, Risk
from tfp_uq.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class Trace(Input):
    """A row of numbers in a text file."""

    kind = "trace"
    suffixes = (".trace",)
    length: int = 0

    @classmethod
    def is_file(cls, path):
        return path.suffix == ".trace"

    @classmethod
    def is_array(cls, cases):
        return cases.ndim == 2

    def decode(self, source, name):
        try:
            return np.loadtxt(source) if isinstance(source, str) else source
        except ValueError:
            raise Unreadable(name, "is not a row of numbers") from None

    def prepare(self, decoded, *, gated=True):
        return decoded.astype(np.float32)

    @property
    def shape(self):
        return (self.length,)

    def settled(self, found):
        return Trace(self.length or found[0].size[0])


class Triage(Task):
    """Only a decision under the true class is an error."""

    kind, link = "triage", Softmax()

    @property
    def coding(self):
        return Coding(self.names)

    def decide(self, probabilities, operating_point=None, xp=np):
        return xp.argmax(probabilities, axis=-1)

    def wrong(self, decided, labels):
        return decided < labels

    def doubt(self, probabilities, decided, xp=np, weights=None):
        is_above = xp.arange(len(self.names), dtype=decided.dtype) > decided[:, None]
        return xp.sum(xp.where(is_above, probabilities, xp.zeros_like(probabilities)), axis=-1)

    def risks(self):
        return [Risk(MAX_ERROR, "the share of kept cases that is triaged too low", self.wrong)]


@dataclasses.dataclass(frozen=True)
class Modesty(Step):
    """No logit goes past all but the largest on validation."""

    name = "modesty"
    limit: float

    @classmethod
    def fit(cls, parts):
        return cls(float(np.quantile(np.abs(parts.validation.calibrated.logits), 0.95)))

    def calibrate(self, logits, xp=np):
        return xp.clip(logits, -self.limit, self.limit)

    def describe(self, policy):
        return {"Modesty": f"Logits stop at {self.limit:.2g}."}


@contextlib.contextmanager
def registered():
    with mock.patch.dict(INPUTS), mock.patch.dict(TASKS):
        INPUTS["trace"] = "tests.toys:Trace"
        TASKS["triage"] = Kind("tests.toys:Triage", "triage", "only a decision under the true class is an error")
        STEPS.insert(STEPS.index(next(step for step in STEPS if step.name == "operating_point")), Modesty)
        try:
            yield
        finally:
            STEPS.remove(Modesty)
