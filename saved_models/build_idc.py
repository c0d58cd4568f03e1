"""Train the default IDC study, and ship one of its members, without its report or any name of a patient or file.

    python saved_models/build_idc.py IDC_FOLDER

A killed run resumes. The whole study, with its report, stays in --work.
"""

import argparse
import dataclasses
import logging
from pathlib import Path

import numpy as np
import pandas as pd

import tfp_uq as uq
from tfp_uq.data.folds import pooled
from tfp_uq.io.storage import write_json
from tfp_uq.io.tables import write_table
from tfp_uq.policy.policy import fit_context_policy, fit_policy
from tfp_uq.study import format as files
from tfp_uq.study.contents import StudyContents
from tfp_uq.workflows.making import make_study

MICRONS_PER_PIXEL = 8.0  # from the size of its fat cells; see the model card


def hashed(names: np.ndarray) -> np.ndarray:
    return np.array([f"{number:016x}" for number in files.hashes(names)])


def without_names(cases: uq.Predictions) -> uq.Predictions:
    cases = cases[np.argsort(cases.columns["digest"])]  # or the order would be that of the names
    known = {name: cases.columns[name] for name in ("label", "part", "held_out_by", "x", "y") if name in cases.columns}
    columns = {"file": cases.columns["digest"], "patient": hashed(cases.columns["patient"]), **known}
    return uq.Predictions(cases.logits.astype(np.float16), cases.class_names, columns, cases.scores)


def one_member(work: Path, split: uq.data.Split) -> StudyContents:
    """Its own validation predictions make the choices, and the five members' held-out ones certify."""
    whole = uq.Study.load(work, one_member=True)
    facts = whole.record.account.facts | {
        "Model": whole.record.account.facts["Model"].split(",")[0]
        + f", {whole.model.count_params():,} stored parameters.",
        "Folds": "The last of five cross-fitted members. Each fold's cases certify as its own member predicted them.",
    }
    account = dataclasses.replace(whole.record.account, facts=facts)
    study = make_study(whole.predictor, split._replace(train=pooled(split)), whole.policy.goals, account)
    parts = {
        name: without_names((whole if name == "calibration" else study).predictions(name)) for name in split._fields
    }
    study.arrays = {name: array for name, array in study.arrays.items() if not name.startswith(split._fields)}
    for name, cases in parts.items():
        study.arrays |= files.packed(name, cases)
    policy = fit_policy(parts["validation"], parts["calibration"], parts["train"], whole.policy.goals)
    return study.with_record(
        policy=policy,
        context=fit_context_policy(policy, parts["validation"], parts["calibration"]),
        flow=whole.record.flow,
        data=None,
        audit=study.record.audit | {"skipped": [], "copies": [], "notes": [], "warnings": []},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/idc"))
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("idc"))
    given = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tfp_uq").setLevel(logging.INFO)
    split = uq.data.load(given.data, mpp=MICRONS_PER_PIXEL).split()
    if not (given.work / files.RECORD).exists():
        uq.train(split, given.work)
    study = one_member(given.work, split)

    given.out.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(given.out / files.ARRAYS, **study.arrays)
    table = pd.read_csv(given.work / files.SPLIT, dtype=str)
    patients = table.assign(patient=hashed(table.patient)).groupby(["part", "patient"]).size()
    write_table(given.out / files.SPLIT, patients.rename("images").reset_index())
    study.model.save(given.out / files.MODEL)
    write_json(given.out / files.RECORD, study.record.to_dict())


if __name__ == "__main__":
    main()
