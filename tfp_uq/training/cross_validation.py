"""Training and testing one recipe on each fold, for a comparison."""

import dataclasses
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

from tfp_uq.data.cases import Cases, Split
from tfp_uq.inference.frozen import FrozenFeatures
from tfp_uq.inference.predictor import Predictor
from tfp_uq.inference.probes import gallery_maps
from tfp_uq.io.progress import log
from tfp_uq.io.storage import staged
from tfp_uq.study.format import packed
from tfp_uq.training.devices import Devices
from tfp_uq.training.members import account_of, load_trunk, train_model
from tfp_uq.training.recipes import Recipe
from tfp_uq.training.views import best_views


def cross_validate(
    name: str,
    recipe: Recipe,
    cases: Cases,
    splits: list[Split],
    shown: Cases,
    work: Path,
    devices: Devices,
) -> list[dict[str, np.ndarray]]:
    features: dict[Any, FrozenFeatures] = {}  # by preprocessing, which a fold may fit for itself
    stored, task = [], cases.task
    explained = task.explained(task.coding.present(shown.labels) / 2, shown.labels)
    for fold, split in enumerate(splits):
        result, rule = work / f"{fold}.npz", split.train.preprocessing
        if not result.exists():
            log.info(f"{name}: fold {fold + 1} of {len(splits)}")
            if recipe.is_frozen and rule.alone not in features:
                cache = work / f"views {rule.options.get('intensity')}.npz"
                features[rule.alone] = FrozenFeatures(
                    load_trunk(recipe, cases.input_shape), dataclasses.replace(cases, preprocessing=rule), cache
                )
            frozen = best_views(recipe, split, features[rule.alone]) if recipe.is_frozen else None
            trained = train_model(recipe, split, work / str(fold), devices if frozen is None else Devices(), frozen)
            predictor = Predictor(trained.model, recipe.draws, recipe.seed, rule, frozen=frozen).familiar_with(
                split.train
            )
            notes = {
                "parameters": trained.model.count_params(),
                "images_per_second": _speed(predictor, split.test),
                "facts": account_of(recipe, trained).facts,
            }
            arrays: dict[str, Any] = packed("test", predictor.predict(split.test)) | {
                "notes": np.array(json.dumps(notes))
            }
            if (
                fold == 0
                and (maps := gallery_maps(trained.model, shown.images(), explained, recipe.draws, recipe.seed, task))
                is not None
            ):
                arrays["maps"] = maps
            with staged(result) as partial:
                np.savez(partial, **arrays)
        with np.load(result) as arrays:
            stored.append(dict(arrays))
    return stored


def _speed(predictor: Predictor, cases: Cases) -> float:
    images = cases.images(slice(0, 16 if max(filter(None, cases.input_shape)) > 100 else 64))
    predictor.predict_read(images[:4])
    started = time.perf_counter()
    predictor.predict_read(images)
    return len(images) / (time.perf_counter() - started)
