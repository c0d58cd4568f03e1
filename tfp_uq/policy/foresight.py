"""What validation cases foresee of a certification. It makes the choices, and no promise rests on it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from tfp_uq.policy.bounds import Tally
from tfp_uq.tasks.risks import Risk

_NEARLY_AS_LIKELY = np.log(0.95)
_HOPELESS = 1e4  # sets a threshold that keeps too few to pass behind all others


@dataclasses.dataclass(frozen=True, eq=False)
class Foresight:
    """Rates are angles, `arcsin(sqrt(rate))`, whose noise does not depend on their size. All are `[risk, threshold]`.

    Attributes:
        uppers: The limits that calibration is expected to give.
        floors: The same, were no case harmed.
        noise: How far the true `uppers` may lie from those.
        shares: `[threshold]`: of the cases that are kept.
    """

    risks: Sequence[Risk]
    uppers: np.ndarray
    floors: np.ndarray
    noise: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(
        cls,
        risks: Sequence[Risk],
        tallies: Sequence[Tally],
        shares: np.ndarray,
        times: float,
        confidence: float,
        cap: int,
    ) -> Foresight:
        """For `times` as many patients as gave the `tallies`."""
        capped, margin = [tally.capped(cap).times(times) for tally in tallies], scipy.special.ndtri(confidence)
        rates, errors = np.swapaxes([_rate_and_error(tally, cap) for tally in capped], 0, 1)
        least, its_errors = np.swapaxes([_rate_and_error(tally.without_events(), cap) for tally in capped], 0, 1)
        return cls(risks, rates + margin * errors, least + margin * its_errors, errors * np.sqrt(1 + times), shares)

    def start(self, targets: Mapping[str, float]) -> int:
        """The strictest threshold that is about as likely to pass as any. A later one only adds missed disease."""
        chances = self._log_chances(targets)
        return int(np.argmax(chances >= chances.max() + _NEARLY_AS_LIKELY))

    def promise(self, targets: Mapping[str, float]) -> float:
        """The logarithm of the share that the walk is expected to keep."""
        start = self.start(targets)
        reached = np.minimum.accumulate(self._log_chances(targets)[start:])
        return float(scipy.special.logsumexp(reached, b=np.diff(self.shares[start:], prepend=0) + 1e-12))

    def _log_chances(self, targets: Mapping[str, float]) -> np.ndarray:
        wanted = np.arcsin(np.sqrt([[targets[risk.goal]] for risk in self.risks]))
        may_earn = np.array([[risk.about is not None] for risk in self.risks])
        limits = np.where(may_earn, np.maximum(wanted, self.floors), wanted)
        chances = scipy.special.log_ndtr((limits - self.uppers) / self.noise)
        return (chances - _HOPELESS * np.maximum(self.floors - limits, 0)).sum(axis=0)


def _rate_and_error(tally: Tally, cap: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of the rate whose quantile `bounds.upper_limits` takes, as angles."""
    total = tally.sum(tally.totals) + cap
    rate = np.minimum((tally.sum(tally.events) + cap) / total, 1 - 1e-9)
    variance = (tally.sum(np.square(tally.events - rate * tally.totals)) + np.square(cap * (1 - rate))) / total**2
    return np.arcsin(np.sqrt(rate)), np.sqrt(variance / (4 * rate * (1 - rate)))
