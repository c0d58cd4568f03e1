"""The joined input. A case is still one array: its own values, flattened, and then its encoded columns."""

from __future__ import annotations

import dataclasses
import math
import operator
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_uq.errors import InputError, did_you_mean, listing
from tfp_uq.formulas import Array
from tfp_uq.inputs import INPUTS
from tfp_uq.inputs.input import Input, Inspection
from tfp_uq.inputs.joined.covariate import Covariate
from tfp_uq.io.tables import key

_NOT_COVARIATES = ("file", "label", "patient", "part", "digest", "copy_group")


def cells_in(sheet: pd.DataFrame, name: str) -> pd.Series:
    others = [column for column in sheet if column not in _NOT_COVARIATES]
    for wanted in (f"sheet_{name}", name):  # a sheet's column is renamed if one of ours has its name
        if len(found := [wanted] if wanted in others else [each for each in others if key(each) == key(wanted)]) == 1:
            return sheet[found[0]]
    if not others:
        raise InputError(
            f"The model reads the column '{name}', which these cases do not have. Give a sheet that has it with "
            "--labels, or beside an array a DataFrame as `covariates`."
        )
    raise InputError(
        f"The sheet has no column '{name}' that the model can read. Beside files, labels and patients, it has "
        f"{listing(others, 30)}.{did_you_mean(name, others)}"
    )


@dataclasses.dataclass(frozen=True)
class Joined(Input):
    """The last of the encoded columns is 1 where any value is foreign to the training cases.

    Files are the `inner` rule's affair, so whatever is not defined here is forwarded to it. A rule that it returns
    keeps the covariates.
    """

    inner: Any
    covariates: Any = ()
    inner_kind: str = ""
    kind: ClassVar[str] = "joined"
    serving_class: ClassVar[str] = "tfp_uq.inputs.joined.serving:JoinedServing"

    def __post_init__(self) -> None:
        if isinstance(self.inner, Mapping):  # as it was stored
            object.__setattr__(self, "inner", pkgutil.resolve_name(INPUTS[self.inner_kind])(**self.inner))
        covariates = (Covariate(**each) if isinstance(each, Mapping) else each for each in self.covariates)
        object.__setattr__(self, "covariates", tuple(covariates))
        object.__setattr__(self, "inner_kind", self.inner.kind)

    @classmethod
    def is_array(cls, cases: np.ndarray) -> bool:
        return False

    def decode(self, source: str | np.ndarray, name: str) -> Any:
        return self.inner.decode(source, name)

    def prepare(self, decoded: Any, *, gated: bool = True) -> np.ndarray:
        return self.inner.prepare(decoded, gated=gated)

    @property
    def alone(self) -> Input:
        return self.inner

    @property
    def shape(self) -> tuple[int, ...]:
        own: Any = self.inner.shape
        return (None if None in own else math.prod(own) + self.added,)  # type: ignore[return-value]

    @property
    def added(self) -> int:
        return sum(each.width for each in self.covariates) + 1

    @property
    def options(self) -> dict[str, Any]:
        return self.inner.options | {"covariates": [dataclasses.asdict(each) for each in self.covariates]}

    def settled(self, found: Sequence[Inspection]) -> Joined:
        return Joined(self.inner.settled(found), self.covariates)

    def scaled_on(self, training: pd.DataFrame) -> Joined:
        return Joined(self.inner, [each.fitted(cells_in(training, each.name)) for each in self.covariates])

    def encoded(self, sheet: pd.DataFrame) -> np.ndarray:
        return self.of_codes([each.codes(cells_in(sheet, each.name)) for each in self.covariates]).astype(np.float32)

    def of_codes(self, codes: Sequence[Array], xp: Any = np) -> Array:
        parts, foreign = zip(*(each.encoded(own, xp) for each, own in zip(self.covariates, codes, strict=True)))  # noqa: B905
        is_foreign = xp.any(xp.stack(foreign, axis=1), axis=1, keepdims=True)
        return xp.concatenate([*parts, xp.where(is_foreign, 1.0, 0.0)], axis=1)

    def cells(self, batch: np.ndarray) -> list[np.ndarray]:
        parts = np.split(batch[:, -self.added :], np.cumsum([each.width for each in self.covariates]), axis=1)
        return [each.cells(part, batch[:, -1] > 0) for each, part in zip(self.covariates, parts, strict=False)]

    def joined(self, own: Array, encoded: Array | None = None, xp: Any = np) -> Array:
        encoded = np.zeros((len(own), self.added), np.float32) if encoded is None else encoded
        flat = (xp.shape(own)[0], -1) if None in own.shape[1:] else (-1, math.prod(own.shape[1:]))
        return xp.concatenate([xp.reshape(own, flat), encoded], axis=1)

    def apart(self, batch: Array, xp: Any = np) -> Array:
        count = xp.shape(batch)[0] if None in self.inner.shape else -1
        return xp.reshape(batch[:, : -self.added], (count, *(side or -1 for side in self.inner.shape)))

    def check(self, batch: np.ndarray) -> None:
        if batch.ndim != 2 or self.shape[0] not in (None, batch.shape[1]):
            names = listing(each.name for each in self.covariates)
            raise InputError(f"This model also reads the columns {names}, so give it `Cases` that have them.")
        self.inner.check(self.apart(batch))

    def statistics(self, batch: Array, xp: Any = np) -> Array:
        return self.inner.statistics(self.apart(batch, xp), xp)

    def augmented(self, batch: np.ndarray, name: str, rng: np.random.Generator) -> np.ndarray:
        return self.joined(self.inner.augmented(self.apart(batch), name, rng), batch[:, -self.added :])

    def changes(self, batch: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        columns = batch[:, -self.added :]
        changed, empty = (
            {name: self.joined(own, columns[np.arange(len(own)) % len(columns)]) for name, own in kind.items()}
            for kind in self.inner.changes(self.apart(batch))
        )
        missing = self.of_codes([np.full(len(batch), np.nan)] * len(self.covariates)).astype(np.float32)
        return changed | {"Covariates left empty": self.joined(self.apart(batch), missing)}, empty

    def __str__(self) -> str:
        return f"{self.inner}, and read with the columns {', '.join(each.name for each in self.covariates)}"


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: Joined, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self.inner, name)(*args, **kwargs)
        return Joined(result, self.covariates) if isinstance(result, Input) else result

    return method


for _name, _member in vars(Input).items():
    if not (_name.startswith("_") or _name in (*vars(Joined), "serving", "suffixes") or type(_member) is classmethod):
        _inner = property(operator.attrgetter(f"inner.{_name}"))
        setattr(Joined, _name, _forwarded(_name) if callable(_member) else _inner)
