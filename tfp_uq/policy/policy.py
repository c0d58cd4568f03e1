"""A task and its steps in order, applied in the same way in a notebook, a report and a server."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from tfp_uq.data.splitting import check_apart
from tfp_uq.decisions import WEIGHTED, Decisions
from tfp_uq.errors import InputError, InputWarning, Notice, listing
from tfp_uq.formulas import Array
from tfp_uq.io.display import facts_as_html
from tfp_uq.io.progress import log
from tfp_uq.io.storage import parsed, plain
from tfp_uq.policy.certifier import Bound
from tfp_uq.policy.goals import Goals, goals_from
from tfp_uq.policy.groups import Group
from tfp_uq.policy.step import Parts, Step
from tfp_uq.policy.steps import STEPS
from tfp_uq.policy.steps.calibration import Scaling, Temperature
from tfp_uq.policy.steps.context import Context, has_places
from tfp_uq.policy.steps.operating_point import OperatingPoint
from tfp_uq.policy.steps.referral import Referral
from tfp_uq.policy.steps.sets import Floors, RuleOut, Sets
from tfp_uq.policy.steps.unfamiliar import Unfamiliar
from tfp_uq.policy.steps.units import Units
from tfp_uq.policy.wording import caveats, describe
from tfp_uq.predictions import Predictions
from tfp_uq.tasks import Roles, Task, task_for

AnyStep = TypeVar("AnyStep", bound=Step)

_DECIDED = ("prediction", "reason", "unfamiliar", "prediction_set", "in_doubt", WEIGHTED, "interval", "open_interval")


class Policy:
    """Temperature, operating point, referral rule and prediction sets. `Policy.fit` makes one.

    The constructor builds one by hand, from the values below or from `steps`.

    Attributes:
        task, steps: What is asked of a case, and what is done to answer it, in order. The rest is read from these.
        operating_point: Of two classes, the disease is decided from this calibrated probability up. With
            several labels, each has its own.
        score: Names what is referred by; None for a policy that makes no referrals.
        threshold: Cases that score above it are referred. None refers all: the target was not certified.
        unfamiliar_above: Cases with a greater `unfamiliarity`, or with none, are always referred.
        set_floors: A class joins a case's prediction set from this probability up. The decided class and the most
            probable one always do. With several labels, a finding is ruled out under its floor.
        bounds: What the calibration cases showed of each risk: its `subject`, promised `limit` and `upper` limit.
        bound, missed_bound: The first of those, and of the rest the one with the highest upper limit.
        groups: For a policy `within` a column, each group's own threshold and bounds.
        units: For a policy `per` a column, how a unit's images are pooled.
        scaling, rule_out_bound: With several labels, each one's calibration, and the bound on ruling it out.
    """

    goals: Goals | None = None

    def __init__(
        self,
        class_names: Sequence[str],
        roles: Roles = Roles(),  # noqa: B008 - it is frozen
        temperature: float = 1.0,
        operating_point: Any = None,
        score: str | None = None,
        threshold: float | None = None,
        unfamiliar_above: float | None = None,
        set_floors: Sequence[float] | None = None,
        goals: Goals | None = None,
        bound: Bound | None = None,
        missed_bound: Bound | None = None,
        groups: Sequence[Group] = (),
        units: Units | None = None,
        context: Context | None = None,
        scaling: Scaling | None = None,
        rule_out_bound: RuleOut | None = None,
        *,
        task: Task | None = None,
        steps: Sequence[Step] | None = None,
    ) -> None:
        by_hand = (
            context,
            units,
            Temperature(temperature),
            scaling,
            None if operating_point is None else OperatingPoint(operating_point),
            None if unfamiliar_above is None else Unfamiliar(unfamiliar_above),
            rule_out_bound or (None if set_floors is None else Sets(tuple(set_floors))),
            None
            if score is None
            else Referral(score, threshold, tuple(filter(None, (bound, missed_bound))), tuple(groups)),
        )
        self.task, self.goals = (task or task_for(class_names)).named(class_names).with_roles(roles), goals
        self.steps: tuple[Step, ...] = tuple(filter(None, by_hand) if steps is None else steps)
        self.class_names, self.roles = self.task.names, self.task.roles

    @classmethod
    def of(cls, task: Task, **values: Any) -> Policy:
        """The constructor, for a task in place of its names and roles."""
        return cls(task.names, task.roles, task=task, **values)

    @classmethod
    def fit(
        cls,
        validation: Predictions,
        calibration: Predictions | None = None,
        *,
        training: Predictions | None = None,
        **goals: Any,
    ) -> Policy:
        """Make every choice on `validation`, then bound the risks on `calibration`, which shares no patient.

        `goals` are `max_error=0.05` or another target, `sensitivity=`, `positive_class=`, and so on (see
        `Goals`). Without `calibration` nothing is promised: there are no prediction sets, and referral only
        by `keep` or `normalised`. `training` gives the range of scores for `normalised`.
        """
        policy = fit_policy(validation, calibration, training, goals_from(goals))
        if len(policy.class_names) == 2 and (advice := policy.task.unknown_roles):
            warnings.warn(advice, InputWarning, stacklevel=2)
        return policy

    def apply(self, predictions: Predictions) -> Decisions:
        """Calibrated values and decisions: for each image or, if the policy is `per` a column, for each unit."""
        names, unnamed = predictions.class_names, tuple(map(str, range(len(self.class_names))))
        if names not in (self.class_names, unnamed):
            raise InputError(f"The policy is for classes {self.class_names}, but the predictions have {names}.")
        notices = tuple(Notice(text, "policy") for text in caveats(self))
        return dataclasses.replace(_decided(self, prepared(self, predictions)), notices=notices)

    def decide(
        self, logits: Array, scores: Mapping[str, Array], xp: Any = np, *, groups: Array = None
    ) -> dict[str, Array]:
        """The rule on bare arrays of the namespace `xp`, NumPy or `keras.ops`. Most callers want `apply`.

        `groups` has each case's index among the policy's groups, or their number for a group that it never saw.
        """
        for step in self.steps:
            logits = step.calibrate(logits, xp)
        draws = self.task.link.probabilities(logits, xp)
        probabilities = self.task.link.averaged(draws, xp)
        outcome = {"logits": logits, "draws": draws, "probabilities": probabilities}
        outcome["prediction"] = self.task.decide(probabilities, None, xp)
        for step in self.steps:
            outcome |= step.decide(outcome | {"scores": scores, "groups": groups}, self.task, xp)
        return outcome

    def to_dict(self) -> dict[str, Any]:
        steps = [{"step": step.name, **msgspec.to_builtins(step, enc_hook=plain)} for step in self.steps]
        roles, goals = msgspec.to_builtins((self.roles, self.goals), enc_hook=plain)
        return plain(
            {"task": self.task.kind, "class_names": self.class_names, "roles": roles, "goals": goals, "steps": steps}
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Policy:
        from tfp_uq.study.migrations import current_policy

        stored, kinds = current_policy(stored), {kind.name: kind for kind in STEPS}
        if strangers := stored.keys() - {"task", "class_names", "roles", "goals", "steps"}:
            raise ValueError(f"a policy has no field {listing(sorted(strangers))}")
        roles, goals = parsed(stored["roles"], Roles, "roles"), parsed(stored["goals"], Goals | None, "goals")
        steps = [parsed(step, kinds[step["step"]], step["step"]) for step in stored["steps"]]
        return cls.of(task_for(stored["class_names"], stored["task"]).with_roles(roles), goals=goals, steps=steps)

    def with_steps(self, steps: Sequence[Step]) -> Policy:
        """The same task and goals, with these steps in place of its own."""
        return self.of(self.task, goals=self.goals, steps=steps)

    def step(self, kind: type[AnyStep]) -> AnyStep | None:
        """Its step of this kind, if it has one."""
        return next((step for step in self.steps if isinstance(step, kind)), None)

    @property
    def columns(self) -> list[str]:
        """Those of a sheet that it decides `per`, or `within`."""
        return [name for name in (self.units and self.units.column, self.goals.within if self.goals else None) if name]

    temperature = property(lambda self: getattr(self.step(Temperature), "temperature", 1.0))
    operating_point = property(lambda self: getattr(self.step(OperatingPoint), "point", None))
    unfamiliar_above = property(lambda self: getattr(self.step(Unfamiliar), "above", None))
    set_floors = property(lambda self: getattr(self.step(Floors), "floors", None))
    units = property(lambda self: self.step(Units))
    context = property(lambda self: self.step(Context))
    scaling = property(lambda self: self.step(Scaling))
    rule_out_bound = property(lambda self: self.step(RuleOut))
    referral = property(lambda self: self.step(Referral))
    score = property(lambda self: getattr(self.referral, "score", None))
    threshold = property(lambda self: getattr(self.referral, "threshold", None))
    groups = property(lambda self: getattr(self.referral, "groups", ()))
    bounds = property(lambda self: getattr(self.referral, "bounds", ()))
    bound = property(lambda self: next(iter(self.bounds), None))
    missed_bound = property(lambda self: max(self.bounds[1:], key=lambda own: own.upper or own.lowest, default=None))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and (self.task, self.goals, self.steps) == (
            other.task,
            other.goals,
            other.steps,
        )

    def __hash__(self) -> int:
        return hash((self.task, self.goals, self.steps))

    def __repr__(self) -> str:
        return f"Policy({self.task.coding}, steps {[step.name for step in self.steps]})"

    def _repr_html_(self) -> str:
        return facts_as_html(describe(self))

    def __str__(self) -> str:
        return "\n".join(f"{topic}: {text}" for topic, text in describe(self).items())


def prepared(policy: Policy, raw: Predictions) -> Predictions:
    """The cases that the thresholds apply to: pooled units, patches in context, or else the images."""
    if "label" in raw.columns:
        policy.task.coding.check_like(raw.task.coding)
    raw = raw.with_task(policy.task)
    for step in policy.steps:
        raw = step.prepare(raw, policy.task)
    return raw


def for_lone_images(policy: Policy) -> Policy:
    """What is left of a policy for an image whose unit or group is unknown: it makes no referrals."""
    if (units := policy.units) is not None:
        lone = Policy.of(policy.task, temperature=units.temperature, unfamiliar_above=units.unfamiliar_above)
        return lone.with_steps([*(step for step in policy.steps if step.only_calibrates), *lone.steps])
    return (
        policy.with_steps([step for step in policy.steps if step is not policy.referral]) if policy.groups else policy
    )


def fit_policy(
    validation: Predictions,
    calibration: Predictions | None,
    training: Predictions | None,
    goals: Goals,
    given: Sequence[Step] = (),
) -> Policy:
    """Each step in turn, on the cases as the steps before it leave them. Those that are `given` are not fitted."""
    if validation is calibration:
        raise InputError("The validation and calibration cases are the same. A bound needs cases that made no choice.")
    if calibration is not None:
        opening = "The validation and calibration cases share"
        check_apart(validation.columns, calibration.columns, opening, "A bound needs them apart.")
    policy = Policy.of(validation.task.under(goals), goals=goals, steps=())
    parts = {"validation": validation, "calibration": calibration, "training": training if goals.normalised else None}
    cases = {name: part for name, part in parts.items() if part is not None}

    def decided(part: str) -> Decisions | None:
        return _decided(policy, cases[part]) if part in cases else None

    for kind in STEPS:
        step = next((step for step in given if isinstance(step, kind)), None)
        if step is None and kind.suits(policy.task):
            step = kind.fit(Parts(policy.task, goals, decided))
        if step is not None:
            policy = Policy.of(step.completed(policy.task), goals=goals, steps=[*policy.steps, step])
            cases = {name: step.prepare(part, policy.task) for name, part in cases.items()}
    return policy


def fit_context_policy(policy: Policy, validation: Predictions, calibration: Predictions) -> Policy | None:
    """A second policy with the goals of the first, for patches among their neighbours, if these have places."""
    if policy.goals is None or policy.units is not None or not has_places(validation):
        return None
    try:
        return fit_policy(validation, calibration, None, policy.goals, [Context.learned(validation, policy.task)])
    except InputError as obstacle:
        log.info(f"No slide context was learned. {obstacle}")
        return None


def _decided(policy: Policy, cases: Predictions) -> Decisions:
    if policy.score not in (None, "decision", WEIGHTED, *cases.score_names):
        raise InputError(f"The policy refers by '{policy.score}', which these predictions lack.")
    within = policy.groups and policy.goals and policy.goals.within
    groups = policy.referral.groups_of(cases, within) if within else None
    outcome = policy.decide(cases.logits.astype(float), cases.scores, groups=groups)
    calibrated = dataclasses.replace(cases, logits=outcome["logits"])
    return Decisions(calibrated, policy.roles, **{name: outcome[name] for name in _DECIDED if name in outcome})
