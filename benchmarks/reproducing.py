"""What the reproductions share: runs that resume."""

import argparse
import dataclasses
import json
import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
import pandas as pd

import tfp_uq as uq
from tfp_uq.data.cases import columns_of
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.inference.prediction import knowing_it_may_be_plain
from tfp_uq.io.progress import log
from tfp_uq.io.storage import plain, staged
from tfp_uq.predictions import sample_rows
from tfp_uq.study.format import packed, unpacked
from tfp_uq.training.devices import visible_devices
from tfp_uq.training.loop import Progress, fit
from tfp_uq.training.members import load_trunk, prepare
from tfp_uq.training.recipes import PRECISIONS, Recipe
from tfp_uq.workflows.saving import data_fingerprint

_SAMPLE = 1000  # of the training part, and of the validation part after each epoch


@dataclasses.dataclass(frozen=True)
class Run:
    """Uncalibrated predictions, which decide for the most probable class as the papers do."""

    train: uq.Predictions
    validation: uq.Predictions
    test: uq.Predictions
    history: list[dict[str, float]]
    parameters: int
    seconds: float

    @property
    def epochs(self) -> str:
        return f"{Progress(self.history).best_epoch} of {len(self.history)}"


def add_run_options(parser: argparse.ArgumentParser, out: str) -> None:
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs", out), help="where finished runs are kept")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32", help="of the networks' training")
    parser.add_argument("--epochs", type=int, help="instead of each run's own")


def without_calibration(split: uq.data.Split, joins: str = "train") -> uq.data.Split:
    """The papers certify nothing, so the calibration cases can serve another part."""
    part = getattr(split, joins)
    joined = dataclasses.replace(part, table=pd.concat([part.table, split.calibration.table]))
    return split._replace(**{joins: joined}, calibration=split.calibration[:0])


def frozen_features(recipe: Recipe, parts: Sequence[uq.data.Cases], saved: Path | None = None) -> FrozenFeatures | None:
    """Of one view, which is two to three times as fast."""
    recipe = dataclasses.replace(recipe, options=recipe.options | {"views": False})
    return FrozenFeatures(load_trunk(recipe, parts[0].input_shape), parts, saved) if recipe.is_frozen else None


def run(
    folder: Path,
    split: uq.data.Split,
    recipe: Recipe,
    build: Callable[[], keras.Model] | None = None,
    patience: int | None = None,
) -> Run:
    """Trained as `train` does it, or read back if that was done. `build` replaces the recipe's network.

    With `patience`, training ends when validation has not improved for that many epochs.
    """
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    settings = [dataclasses.asdict(recipe), data_fingerprint(*split), split.train.augment, split.train.input_shape]
    settings += [patience] if patience else []
    result = folder / "result.npz"
    if not _holds(folder, json.dumps(plain(settings))) or not result.exists():
        log.info(f"Training {folder.name}")
        arrays = _train(folder / "work", split, recipe, build, patience)
        with staged(result) as partial:
            np.savez(partial, **arrays)
        shutil.rmtree(folder / "work")
    with np.load(result) as stored:
        parts = (unpacked(part, stored, split.train.task) for part in ("train", "validation", "test"))
        return Run(*parts, **json.loads(str(stored["notes"])))


def _holds(folder: Path, settings: str) -> bool:
    """Whether the folder was begun with these settings. Other settings are refused, not overwritten."""
    record = folder / "settings.json"
    if record.exists() and record.read_text() != settings:
        raise SystemExit(f"{folder} was run with other settings or data. Give another --out.")
    begun = record.exists()
    with staged(record) as partial:
        partial.write_text(settings)
    return begun


def _train(
    work: Path, split: uq.data.Split, recipe: Recipe, build: Callable[[], keras.Model] | None, patience: int | None
) -> dict[str, np.ndarray]:
    def has_stalled(history: list[dict[str, float]]) -> bool:
        latest = "NLL {nll:.3f}; validation NLL {val_nll:.3f}, accuracy {val_accuracy:.3f} ({seconds:.0f} s)"
        log.info(f"Epoch {len(history)}: {latest.format(**history[-1])}")
        return patience is not None and len(history) - Progress(history).best_epoch >= patience

    frozen = frozen_features(recipe, split, work / "features.npz")
    train, watched = (part[sample_rows(len(part), _SAMPLE)] for part in (split.train, split.validation))
    own_build, _, examples = prepare(recipe, split.train, watched, frozen)
    checkpoint, gives_up = work / "checkpoint.npz", has_stalled if patience else None
    model, progress = fit(build or own_build, recipe, examples, checkpoint, visible_devices(), recipe.seed, gives_up)
    arrays = {}
    for name, cases in {"train": train, "validation": watched, "test": split.test}.items():
        with knowing_it_may_be_plain():
            found = uq.predict(model, cases if frozen is None else frozen.of(cases), draws=recipe.draws)
        arrays |= packed(name, found.with_columns(**columns_of(cases)))
    parameters = model.count_params() + (0 if frozen is None else frozen.trunk.count_params())
    seconds = sum(logs["seconds"] for logs in progress.history)  # of all sittings
    notes = {"history": progress.history, "parameters": parameters, "seconds": seconds}
    return arrays | {"notes": np.array(json.dumps(notes))}
