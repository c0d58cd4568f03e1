"""What a report says of how a study was made."""

from __future__ import annotations

import platform
from importlib import metadata

from tfp_uq import __version__
from tfp_uq.data.cases import Cases
from tfp_uq.study.record import ADAPTED, CALIBRATED, TRAINED, Record

OUTCOME = ("Before adapting", "After adapting")
FINDINGS = (*OUTCOME, "Covariates")  # the facts that a report gives in its summary
_ONE_PASS = "One pass."
_PACKAGES = ("tensorflow", "jax", "keras", "numpy", "scikit-learn")


def versions() -> str:
    found = {dist.name.lower(): dist.version for name in _PACKAGES for dist in metadata.distributions(name=name)}
    return ", ".join([f"tfp-uq {__version__}", f"Python {platform.python_version()}", *map(" ".join, found.items())])


def general_facts(cases: Cases, draws: int, seed: int) -> dict[str, str]:
    return {
        "Preprocessing": f"{cases.preprocessing.noun.capitalize()}s are {cases.preprocessing}.",
        "Prediction": f"{draws} fixed draws in mirrored pairs, from seed {seed}." if draws > 1 else _ONE_PASS,
        "Versions": versions(),
    }


def model_sentences(record: Record, one_member: bool) -> str:
    origin, facts = record.account.origin, record.account.facts
    sentences = [f"{record.preprocessing.noun.capitalize()}s were {record.preprocessing}."]
    if origin == ADAPTED:
        sentences += ["The model of an earlier study was adapted to these data.", facts["Adaptation"]]
    elif origin == CALIBRATED:
        sentences.append("A previously trained model was used with its weights unchanged. [Describe its training.]")
        if "reference" in record.flow:
            sentences.append(facts.get("Overlap", "Overlap with its training cases could not be checked."))
    elif origin == TRAINED:
        sentences += [
            f"The model was {facts['Model']}",
            f"It was trained with {facts['Training']}",
        ]
        if record.account.trials:
            sentences.append(f"Its settings were the best of {len(record.account.trials)} trials on validation cases.")
    else:
        sentences.append("[Describe the model and its training, which took place outside tfp-uq.]")
    if "Posterior" in facts:
        sentences.append(f"Posterior: {facts['Posterior']}")
    if (folds := max(record.folds, record.policy.bound.folds if record.policy.bound else 1)) > 1:
        used = "come from one of them" if one_member or record.folds == 1 else "are their mean"
        sentences.append(
            f"Each of {folds} members was fitted on all folds but one, which certified it, and predictions {used}."
        )
    if facts.get("Prediction", _ONE_PASS) != _ONE_PASS:
        sentences.append(f"Each prediction averaged {facts['Prediction']}")
    return " ".join(sentences)
