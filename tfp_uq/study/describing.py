"""What a report says of how a study was made."""

from __future__ import annotations

import platform
from importlib import metadata

from tfp_uq import __version__
from tfp_uq.data.cases import Cases
from tfp_uq.study.record import Record

OUTCOME = ("Before adapting", "After adapting")  # the facts that a report gives as findings
_PACKAGES = ("tensorflow", "keras", "numpy", "scikit-learn")


def versions() -> str:
    found = {dist.name.lower(): dist.version for name in _PACKAGES for dist in metadata.distributions(name=name)}
    return ", ".join([f"tfp-uq {__version__}", f"Python {platform.python_version()}", *map(" ".join, found.items())])


def general_facts(cases: Cases, draws: int, seed: int) -> dict[str, str]:
    return {
        "Preprocessing": f"Images are {cases.preprocessing}.",
        "Prediction": f"{draws} fixed draws in mirrored pairs, from seed {seed}." if draws > 1 else "One pass.",
        "Versions": versions(),
    }


def model_sentences(record: Record, one_member: bool) -> str:
    recipe, facts = record.account.recipe, record.account.facts
    sentences = [f"Images were {record.preprocessing}."]
    if "Adaptation" in facts:
        sentences += ["The model of an earlier study was adapted to these data.", facts["Adaptation"]]
    elif "pixels" in recipe:
        sentences.append("A previously trained model was used with its weights unchanged. [Describe its training.]")
        if "reference" in record.flow:
            sentences.append(facts.get("Overlap", "Overlap with its training images could not be checked."))
    elif "Training" in facts:
        sentences += [
            f"The model was {facts['Model'].partition(' It was chosen because')[0]}",
            f"It was trained with {facts['Training'].replace('and the curves below are those', 'is that')}",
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
    if "Prediction" in facts and facts["Prediction"] != "One pass.":
        sentences.append(f"Each prediction averaged {facts['Prediction']}")
    return " ".join(sentences)
