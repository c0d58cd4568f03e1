"""What a study knows of itself: the content of `study.json`."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Mapping
from typing import Any

from tfp_uq import __version__
from tfp_uq.inputs.image.preprocessing import Preprocessing, with_source_sizes
from tfp_uq.policy import Policy
from tfp_uq.policy.steps.units import Units

FORMAT_VERSION = 3


@dataclasses.dataclass(frozen=True)
class ModelAccount:
    """How the model came to be. The report tells it, and no answer depends on it."""

    recipe: dict[str, Any]
    facts: dict[str, str]
    warnings: list[str] = dataclasses.field(default_factory=list)
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    trace: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    trials: list[dict[str, Any]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Record:
    """Stored flat, with the account's fields among its own. docs/formats.md describes them."""

    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    policy: Policy
    draws: int
    seed: int
    data: str | None
    subgroups: list[str]
    flow: dict[str, dict[str, Any]]
    shifts: list[str]
    posteriors: list[dict[str, Any]]
    audit: dict[str, Any]
    account: ModelAccount
    folds: int = 1
    context: Policy | None = None  # the second policy, for patches among their neighbours
    # Tells a study from one that later took its folder.
    identity: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    format_version: int = FORMAT_VERSION  # as it was read

    @property
    def units(self) -> Units | None:
        return self.policy.units

    def to_dict(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        account = fields.pop("account")
        fields |= {"policy": self.policy.to_dict(), "context": self.context and self.context.to_dict()}
        ours = {"format_version": FORMAT_VERSION, "written_by": f"tfp-uq {__version__}"}
        return ours | fields | account | ours

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Record:
        """From any format up to this one."""
        preprocessing = Preprocessing(**stored["preprocessing"])
        if stored["format_version"] == 1:
            preprocessing = with_source_sizes(preprocessing, stored["audit"]["sizes"])
            without_policy = repr({name: value for name, value in stored.items() if name != "policy"})
            stored = {**stored, "identity": uuid.uuid5(uuid.NAMESPACE_OID, without_policy).hex}
        policy = Policy.from_dict(stored["policy"])
        parsed: dict[str, Any] = {
            "class_names": policy.task.coding.named(stored["class_names"]),
            "preprocessing": preprocessing,
            "policy": policy,
            "context": Policy.from_dict(stored["context"]) if stored.get("context") else None,
            "account": ModelAccount(**_own_fields(ModelAccount, stored)),
        }
        return cls(**_own_fields(cls, stored) | parsed)


def _own_fields(kind: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: stored[field.name] for field in dataclasses.fields(kind) if field.name in stored}
