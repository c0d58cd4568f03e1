"""What a study knows of itself: the content of `study.json`."""

from __future__ import annotations

import dataclasses
import pkgutil
import uuid
from collections.abc import Mapping
from typing import Any

from tfp_uq import __version__
from tfp_uq.errors import Notice
from tfp_uq.inputs import INPUTS
from tfp_uq.io.storage import parsed
from tfp_uq.policy import Policy
from tfp_uq.study.migrations import current_record

FORMAT_VERSION = 3
TRAINED, CALIBRATED, ADAPTED, FITTED = "trained", "calibrated", "adapted", "fitted"  # the last by the user's own `fit`


@dataclasses.dataclass(frozen=True)
class ModelAccount:
    """How the model came to be. The report tells it, and no answer depends on it."""

    origin: str = FITTED
    recipe: dict[str, Any] = dataclasses.field(default_factory=dict)
    facts: dict[str, str] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    trace: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    trials: list[dict[str, Any]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Record:
    """Stored flat, with the account's fields among its own."""

    preprocessing: Any  # an `Input`
    policy: Any  # a `Policy`
    draws: int
    seed: int
    account: ModelAccount = ModelAccount()
    data: str | None = None
    subgroups: list[str] = dataclasses.field(default_factory=list)
    flow: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    shifts: list[str] = dataclasses.field(default_factory=list)
    posteriors: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    audit: dict[str, Any] = dataclasses.field(default_factory=dict)
    folds: int = 1
    context: Any = None  # the second policy, for patches among their neighbours
    # Tells a study from one that later took its folder.
    identity: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    format_version: int = FORMAT_VERSION  # as it was read

    def to_dict(self) -> dict[str, Any]:
        said = [*self.audit.get("notes", ()), *self.audit.get("warnings", ())]
        ours = {"format_version": FORMAT_VERSION, "written_by": f"tfp-uq {__version__}"}
        nested = {
            "class_names": self.policy.class_names,
            "input": self.preprocessing.kind,
            "preprocessing": dataclasses.asdict(self.preprocessing),
            "policy": self.policy.to_dict(),
            "context": self.context and self.context.to_dict(),
            "notices": [{"text": str(text), **vars(text)} for text in said if isinstance(text, Notice)],
        }
        own = {name: value for name, value in vars(self).items() if name != "account"}
        return ours | nested | own | nested | vars(self.account) | ours

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Record:
        """From any format up to this one."""
        stored = current_record(stored)
        record, notices = parsed(stored, cls, "its field"), {each["text"]: Notice(**each) for each in stored["notices"]}
        said = {
            name: [notices.get(text, text) for text in record.audit.get(name, ())] for name in ("notes", "warnings")
        }
        return dataclasses.replace(
            record,
            preprocessing=pkgutil.resolve_name(INPUTS[stored["input"]])(**record.preprocessing),
            policy=Policy.from_dict(record.policy),
            context=record.context and Policy.from_dict(record.context),
            account=parsed(stored, ModelAccount, "its field"),
            audit=record.audit | said,
        )
