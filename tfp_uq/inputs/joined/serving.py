"""An export takes the inner input's own requests, and each column beside them."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from tfp_uq.inputs.joined.rule import Joined
from tfp_uq.inputs.serving import Request, Serving, Tensor


class JoinedServing(Serving):
    rule: Joined

    def __init__(self, rule: Joined) -> None:
        self.rule, self.inner = rule, rule.inner.serving
        self.name, self.spec = self.inner.name, self.inner.spec

    def screened(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        return self.inner.screened(batch)

    def joined(self, batch: Tensor, codes: Sequence[Tensor]) -> Tensor:
        return self.rule.joined(batch, self.rule.of_codes(codes, ops), ops)

    def samples(self) -> np.ndarray:
        """With two usual values in turn, a missing one and a foreign one."""
        own = self.inner.samples()
        return self._with(own, np.resize([0, 1, np.nan, np.inf], len(own)))

    def varied(self, count: int) -> np.ndarray:
        """Categories cannot be mixed, so all have the same columns."""
        return self._with(self.inner.varied(count), np.zeros(count, np.float32))

    def requests(self) -> list[Request]:
        return self.inner.requests()

    def describe(self, signatures: bool) -> str:
        return self.inner.describe(signatures)

    def _with(self, own: np.ndarray, steps: np.ndarray) -> np.ndarray:
        codes = [each.mean + each.spread * steps for each in self.rule.covariates]
        return self.rule.joined(own, self.rule.of_codes(codes).astype(np.float32))
