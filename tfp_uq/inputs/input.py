"""What the rest of the package asks of an input."""

from __future__ import annotations

import abc
import functools
import hashlib
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from tfp_uq.errors import InputError, Unreadable, listing
from tfp_uq.formulas import Array
from tfp_uq.inputs import INPUTS

if TYPE_CHECKING:
    import pandas as pd

    from tfp_uq.inputs.serving import Serving


class Inspection(NamedTuple):
    """What one look at a case found. `digest` tells its copies, and `own` is for its kind of input alone."""

    digest: str
    size: tuple[int, ...]
    depth: str
    patient: str = ""
    own: Any = None


class Grouping(NamedTuple):
    """Which files are one case: those with one value of the column `per`, or those of one folder, or each alone.

    `depth` counts the folders between such a folder and its files. It is -1 where only a sheet can tell.
    """

    per: str | None
    depth: int | None


class Input(abc.ABC):
    """The rule from a file to what a model takes: a frozen dataclass of plain values, which a study stores.

    A new input gives its names and the abstract methods. The rest has defaults, for any array of finite numbers.
    """

    kind: ClassVar[str]
    noun: ClassVar[str] = "case"  # what messages call one; its plural ends in "s"
    suffixes: ClassVar[tuple[str, ...]] = ()  # in lower case; a sheet may name a file without its own, or with another
    has_pictures: ClassVar[bool] = False
    serving_class: ClassVar[str] = "tfp_uq.inputs.serving:Serving"
    explainer: ClassVar[str | None] = None  # the function that `explain` and `slide` call in place of their own
    augmentations: ClassVar[tuple[str, ...]] = ("none", "flips", "stain")  # the first is the default
    rivals: ClassVar[tuple[str, ...]] = ()  # models that validation may prefer to the default one

    @classmethod
    def is_file(cls, path: Path) -> bool:
        return path.name.lower().endswith(cls.suffixes)

    @classmethod
    def claims(cls, sample: Sequence[Path]) -> bool:
        """Whether some of a folder's files, which pass `is_file`, are of this kind and no other with their suffix."""
        return True

    @classmethod
    def is_part(cls, path: Path) -> bool:
        """Whether such a file is only part of a case. The case is then its folder, which `decode` is given."""
        return False

    @classmethod
    def judge_parts(cls, parts: Sequence[Path]) -> tuple[str, dict[Path, str]]:
        """Why a folder's parts make no case, if they do not, and the reason for each that it would leave out."""
        return "", {}

    @classmethod
    @abc.abstractmethod
    def is_array(cls, cases: np.ndarray) -> bool: ...

    @abc.abstractmethod
    def decode(self, source: Any, name: str) -> Any:
        """One case, from a file or a row of an array. Raises `Unreadable`."""

    @abc.abstractmethod
    def prepare(self, decoded: Any, *, gated: bool = True) -> np.ndarray:
        """Float32, of `shape`. Only cases that the rule was made for may skip its checks."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[Any, ...]:
        """The first may be None, if cases differ in it. A batch is then padded with zeros."""

    @abc.abstractmethod
    def settled(self, found: Sequence[Inspection]) -> Self:
        """With whatever was left open, such as its shape, taken from the data."""

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """From those of `load`'s options that were given."""
        if options:
            raise InputError(f"{listing('--' + name for name in options)} does not apply to a {cls.kind}.")
        return cls()

    @property
    def options(self) -> dict[str, Any]:
        """Those with which `load` reads new cases as this rule does."""
        return {}

    def reads(self, path: Path) -> bool:
        """Of this very rule, where that is not as for its kind."""
        return self.is_file(path)

    @property
    def grouping(self) -> Grouping | None:
        """If there is one, `decode` is given a list of files."""
        return None

    def for_files(self, files: Sequence[Path], options: Mapping[str, Any]) -> Self:
        """With whatever must be settled before these are decoded. `options` are those of `from_options`."""
        return self

    def embedded_by(self, model: str | None, weights: str | None, pixels: str | None) -> Self | None:
        """With this backbone, if the rule runs the trunk itself. The model to train is then the default one."""
        return None

    def is_worth_keeping(self, decoded: Any, prepared: np.ndarray) -> bool:
        """Whether a temporary file should hold it, or reading it again costs as little."""
        return True

    def inspect(self, decoded: Any) -> Inspection:
        return Inspection(digest(decoded), decoded.shape, str(decoded.dtype))

    def identify(self, decoded: Any) -> Inspection:
        """`inspect`'s digest, size and depth alone."""
        return Inspection(*self.inspect(decoded)[:3])

    def picture(self, decoded: Any) -> np.ndarray:
        """`[height, width, channel]`, as the file has it."""
        raise Unreadable(self.kind, "has no picture")

    def shown(self, decoded: Any) -> list[np.ndarray]:
        """The pictures by which a doctor judges it, from 0 to 255 and as sharp as can be had."""
        return [self.prepare(decoded, gated=False)] if self.has_pictures else []

    def fitted(self, training: Sequence[Inspection]) -> Self:
        return self

    def knowing(self, sizes: Mapping[str, int]) -> Self:
        """With the sizes of the training files, from an audit."""
        return self

    def changed(self, **options: Any) -> Self:
        """For one run, under a command's options."""
        self.from_options(**options)
        return self

    def near_copies(self, found: Sequence[Inspection], decoded: Callable[[int], Any]) -> np.ndarray:
        """`[pair, 2]`: the cases that are one, but for how they were saved."""
        return np.zeros((0, 2), int)

    def as_they_are(self, cases: np.ndarray, *, gated: bool) -> bool:
        """Whether an array's rows need no preparing."""
        return False

    def check(self, batch: np.ndarray) -> None:
        """Refuse a prepared batch that a trained model would misread."""
        if not np.isfinite(batch).all() or batch.shape[1:] != self.shape:
            raise InputError(f"Each case must be finite numbers shaped {self.shape}. Received: {batch.shape[1:]}")

    def statistics(self, batch: Array, xp: Any = np) -> Array:
        """`[case, statistic]`, by which a case is familiar whatever the network makes of it."""
        within = tuple(range(1, len(batch.shape)))
        return xp.stack([xp.mean(batch, axis=within), xp.log(xp.std(batch, axis=within) + 1e-6)], axis=-1)

    def augmentation(self, name: str | None) -> str:
        if name and name not in self.augmentations:
            raise InputError(f"The augmentation must be one of {', '.join(self.augmentations)}, not '{name}'.")
        return name or self.augmentations[0]

    def augmented(self, batch: np.ndarray, name: str, rng: np.random.Generator) -> np.ndarray:
        """A training batch under the random changes that `name` stands for."""
        return batch

    def changes(self, batch: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """What a report tries: the batch after each change that leaves its labels true, and inputs with no content."""
        return {"None": batch}, {"All zero": np.zeros_like(batch[:1])}

    def default_model(self, examples: int) -> tuple[str, str]:
        """The model to train when none is named, and why."""
        return "linear", "it suits any array of numbers"

    # The rest is for `Joined`, which puts columns of a sheet beside another input. No other input defines any of it.

    covariates: Any = ()

    @property
    def alone(self) -> Input:
        """The rule for the files, without any columns. `prepare` gives its shape."""
        return self

    @property
    def added(self) -> int:
        """How many numbers the columns add to a case."""
        return 0

    def scaled_on(self, training: pd.DataFrame) -> Self:
        return self

    def encoded(self, sheet: pd.DataFrame) -> np.ndarray:
        """`[row, added]`."""
        return np.zeros((len(sheet), 0), np.float32)

    def joined(self, own: Array, encoded: Array | None = None, xp: Any = np) -> Array:
        """A batch as a model takes it, from one of `alone`'s. Without `encoded`, the columns say nothing."""
        return own

    def apart(self, batch: Array, xp: Any = np) -> Array:
        """The `own` of a `joined` batch."""
        return batch

    def cells(self, batch: np.ndarray) -> list[np.ndarray]:
        """Each column's values in a `joined` batch."""
        return []

    @property
    def serving(self) -> Serving:
        return pkgutil.resolve_name(self.serving_class)(self)


def input_kinds() -> list[type[Input]]:
    return [pkgutil.resolve_name(name) for name in INPUTS.values()]


def suffix_of(name: str) -> str:
    """The longest of any input's `suffixes` that `name` ends in, or none."""
    found = _ending(tuple(INPUTS.values())).search(name)
    return found[0] if found else ""


@functools.cache
def _ending(kinds: tuple[str, ...]) -> re.Pattern[str]:
    suffixes = (suffix for kind in kinds for suffix in pkgutil.resolve_name(kind).suffixes)
    return re.compile(f"({'|'.join(map(re.escape, suffixes))})$", re.IGNORECASE)


def digest(values: np.ndarray) -> str:
    hashed = hashlib.sha256(str(values.shape).encode())
    hashed.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
    return hashed.hexdigest()[:16]
