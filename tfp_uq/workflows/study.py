"""Using a finished study."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tfp_uq.data.cases import Cases, as_seen_by, source_of
from tfp_uq.data.covariates import beside_array
from tfp_uq.data.loading import load
from tfp_uq.data.units import with_units
from tfp_uq.errors import InputError
from tfp_uq.io.display import facts_as_html
from tfp_uq.io.manifest import PAGE
from tfp_uq.io.progress import log
from tfp_uq.io.storage import PathLike
from tfp_uq.policy import Policy
from tfp_uq.policy.policy import fit_policy
from tfp_uq.policy.steps.referral import Referral
from tfp_uq.policy.steps.sets import Sets
from tfp_uq.policy.wording import caveat, promise, rule_out_promise
from tfp_uq.study import format as files
from tfp_uq.workflows.applying import Applying, OnnxStudy
from tfp_uq.workflows.policy import change_policy

if TYPE_CHECKING:
    import keras
    import pandas as pd

    from tfp_uq.drift import Drift
    from tfp_uq.report import Report


class Study(Applying):
    """A finished study. `Study.load(path)` opens one; `train`, `Study.from_model` and `adapt` make one.

    Attributes:
        path, class_names, preprocessing, policy: As stored.
        draws, seed: Of the weight draws that the policy was fitted on.
    """

    def __init__(self, path: PathLike, *, one_member: bool = False) -> None:
        super().__init__(files.read_record(Path(path)), Path(path))
        self.one_member, self._stored_policy = one_member, self.policy
        if self.record.format_version == 1:
            self.policy = _certified_again(self)
            self.record = dataclasses.replace(self.record, policy=self.policy)

    @classmethod
    def load(cls, path: PathLike, *, one_member: bool = False) -> Study:
        """Open a study. Keras is imported only when its model is first needed.

        With `one_member`, a cross-fitted study predicts with one member in place of the mean of all, which is
        faster and a little less accurate. The same policy applies. An exported `.onnx` file opens too, for
        `predict`, `decide`, `predict_files`, `slide` and `serve`.
        """
        if Path(path).suffix.lower() == ".onnx" and not Path(path).is_dir():
            return cast(Study, OnnxStudy(Path(path), one_member=one_member))
        return cls(path, one_member=one_member)

    @classmethod
    def from_model(
        cls,
        model: keras.Model | PathLike,
        split: Any,
        path: PathLike,
        *,
        trained_on: Any = None,
        unseen: bool = False,
        classes: Sequence[str] | None = None,
        pixels: str | None = None,
        posterior: str | None = None,
        draws: int = 30,
        seed: int = 0,
        subgroups: Sequence[str] = (),
        overwrite: bool = False,
        **goals: Any,
    ) -> Study:
        """Make a study of a trained model, as the command `calibrate` does. No weight is changed.

        Args:
            model: A Keras 2 or 3 model, its `.keras` or `.h5` file, a SavedModel's folder, or an `.onnx` file. Load a
                Keras 2 file or a SavedModel only if you trust its author. It may end in logits, a softmax or a one-unit
                sigmoid. For several labels, in a logit or a sigmoid for each.
            split: A `Split` whose `train` part trained the model. Or cases that the model has never seen, as
                `Cases` or anything that `data.load` takes, which are then split.
            trained_on: With unseen cases, the model's training images. Any overlap is refused.
            unseen: States that the model never saw these images or their patients. Without a `Split`, nothing is
                certified unless this or `trained_on` is given.
            classes: The model's outputs, in order. By default a `Split`'s own order, and otherwise Keras's, which
                is alphabetical.
            pixels: What the model takes: `"0-255"`, `"0-1"`, `"signed"` (-1 to 1), or as
                `keras.applications` prepare them, `"caffe"` or `"torch"`. By default `"0-255"`, but an ONNX network
                that does not scale its own pixels has no default.
            posterior: `"laplace"` or `"dropout"` adds epistemic uncertainty to a plain model.
            goals: As for `Policy.fit`, and `data.load`'s options. `trained_on_labels` is the training images' sheet.
        """
        from tfp_uq.workflows.calibrate import UserModel, calibrate

        given = UserModel(model, classes, pixels, posterior, draws, seed, unseen)
        calibrate(given, split, trained_on, Path(path), subgroups, overwrite, goals)
        return cls(path)

    def load_data(self, data: Any, labels: Any = None, **options: Any) -> Cases:
        """`data.load` with this study's classes, size and intensity rule. An array's `covariates` are a DataFrame."""
        healthy = self.policy.goals and self.policy.goals.healthy_class
        stored = {"class_names": self.class_names, "augment": "none", "healthy_class": healthy}
        stored["read_as"] = self.preprocessing.alone.kind
        if (beside := options.pop("covariates", None)) is None:
            cases = load(data, labels, **stored | self.preprocessing.options | options)
        else:  # new cases' columns need not pass the checks of a training set's
            cases = load(data, labels, **stored | self.preprocessing.alone.options | options)
            source_of(cases).sheet = beside_array(beside, source_of(cases))
            cases = as_seen_by(cases, self.preprocessing, cases.task)
        return with_units(cases, self.policy.units.column if self.policy.units else None)

    def explain(
        self, images: Any, out: PathLike, *, limit: int = 100, layer: str | None = None, **options: Any
    ) -> Path:
        """The command `explain`: write a page of maps for the `limit` least certain cases, and return its path.

        The `options` are as for `predict_files`. `uq.explain` gives the maps as arrays.
        """
        from tfp_uq.workflows.explain import write_explanations

        log.info(write_explanations(*self._reading(images, options), Path(out), limit, layer))
        return Path(out, PAGE)

    def set_policy(self, **goals: Any) -> Policy:
        """Fit the policy again with some of `Policy.fit`'s goals changed, store it, and rewrite `report/`.

        It uses the stored validation and calibration predictions, so nothing is trained. `per` can name the patient, or
        a column that is headed as a unit, such as `lesion_id`. `per=None` decides each case alone again.
        """
        self.record = change_policy(self, self._stored_policy, goals).record
        self.policy = self._stored_policy = self.record.policy
        return self.policy

    def report(
        self,
        out: PathLike,
        data: Any = None,
        *,
        subgroups: Sequence[str] = (),
        anonymous: bool = False,
        identifiers: bool = False,
    ) -> Report:
        """Report the test part or, given `data` (`Cases` or a path), an outside set under the stored policy.

        Of an outside set, patients and images that the study has seen are left out. The other arguments are as for
        `report.write_report`.
        """
        from tfp_uq.report.privacy import Shown
        from tfp_uq.workflows.report import report_outside_set, report_test_part

        shown = Shown.of(anonymous, identifiers)
        if data is None:
            return report_test_part(self, Path(out), subgroups, shown)
        cases = data if isinstance(data, Cases) else self.load_data(data)
        return report_outside_set(
            self, as_seen_by(cases, self.preprocessing, self.policy.task), Path(out), subgroups, shown
        )

    def monitor(self, images: Any, out: PathLike | None = None, **options: Any) -> Drift:
        """Test, with no labels, whether images come from the population that the rule was certified on.

        The result has `drift`, `images` and `p_value`. Give all the images that have arrived so far, each time.

        Args:
            images: Files and folders, a predictions CSV, `Cases`, an array, or uncalibrated `Predictions`.
            out: A folder for a page that shows what moved.
            options: `rate` (of false alarms, 0.05), `date_column`, `date_order`, and `data.load`'s sheet options.
        """
        from tfp_uq.workflows.monitor import monitor

        return monitor(self, images, out, **options)

    def adapt(self, data: Any, out: PathLike, **options: Any) -> Study:
        """A new study in `out`, whose last layer is updated and whose rule is certified on a new site's cases.

        Args:
            data: Labelled `Cases`, or anything that `data.load` takes. Rows that `select` chose only train.
            options: `seed`, `subgroups`, `overwrite`, `data.load`'s sheet options, and those of `Policy.fit`'s goals
                that should differ from this study's.
        """
        from tfp_uq.workflows.adapt import adapt

        adapt(self, data, out, **options)
        return type(self)(out)

    def select(self, images: Any, count: int, **options: Any) -> pd.DataFrame:
        """A sheet of `count` images to label: a random sample, which can certify a rule.

        Args:
            images: Files or folders, `Cases` or an array.
            options: `out` (a `.csv` file to write), `random_share` (1; other rows are chosen by the model, and
                only train), `seed`, and `data.load`'s sheet options.
        """
        from tfp_uq.workflows.select import select

        return select(self, images, count, **options)

    def _repr_html_(self) -> str:
        from tfp_uq.report.nouns import Nouns

        record, noun = self.record, self.preprocessing.noun
        parts = "; ".join(f"{part}: {counts['images']:,}" for part, counts in record.flow.items())
        said = Nouns.of(self.predictions(), self.policy, record.audit).of_patients
        facts = {
            "Study": str(self.path),
            "Model": record.account.facts.get("Model", ""),
            "Task": self.policy.task.reporter.describe_task(),
            f"{noun.capitalize()}s": parts,
            "Promise": said(promise(self.policy) or rule_out_promise(self.policy) or "None."),
            "Warning": said(caveat(self.policy) or ""),
        }
        return facts_as_html({topic: text for topic, text in facts.items() if text})

    def __repr__(self) -> str:
        return f"Study('{self.path}', {self.record.account.recipe.get('model')}, {self.policy.task.coding})"


def _certified_again(study: Study) -> Policy:
    """The first release's bound failed too often. Probabilities stay as they were, and nothing is written."""
    policy = study.policy
    if policy.goals is None or not policy.bounds:
        return policy
    kept = [step for step in policy.steps if not isinstance(step, Referral | Sets)]
    try:
        return fit_policy(study.predictions("validation"), study.certifying(), None, policy.goals, kept)
    except InputError:  # it has no predictions that could certify
        return policy.with_steps([*kept, Referral(policy.score)])
