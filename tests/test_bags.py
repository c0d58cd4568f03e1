import json
import shutil
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from sklearn.metrics import roc_auc_score

import tfp_uq as uq
from tests.helpers import read_csv, save
from tfp_uq.cli import main
from tfp_uq.errors import InputError
from tfp_uq.inputs.bag import trunk
from tfp_uq.inputs.bag.members import embedded_slide
from tfp_uq.inputs.slide.cutting import Cutting, is_slide
from tfp_uq.inputs.vector.files import write_features

SIDE, LENGTH = 16, 6
QUICKLY = ("--folds", 1, "--draws", 4, "--epochs", 6, "--learning-rate", 0.01, "--max-error", 0.5, "--max-missed", 1)


def colours(images):
    return np.concatenate([images.mean(axis=(1, 2)), images.std(axis=(1, 2))], axis=1)


@pytest.fixture(scope="module", autouse=True)
def tiny_trunk():
    """The default trunk's name stands for a function whose answers the tests can work out."""
    from tfp_uq.models import bag

    real = bag.member_embedder
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bag, "member_embedder", lambda *given: colours if given[1] == "dinov2-small" else real(*given))
        trunk._load.cache_clear()
        yield
    trunk._load.cache_clear()


def tile(rng, is_tumour):
    return rng.normal(rng.normal((130, 70, 160) if is_tumour else (220, 150, 190), 8), 15, (SIDE, SIDE, 3)).clip(0, 255)


def write_slide(path, rng, tumour=(), mpp=2.0, finer=1, tissue=True):
    """Four by four tiles in a margin of glass. `tumour` has the row and column of each such tile."""
    pixels = np.full((6 * SIDE, 6 * SIDE, 3), 243, np.uint8)
    for row, column in np.ndindex(4 * tissue, 4):
        place = np.s_[(row + 1) * SIDE : (row + 2) * SIDE, (column + 1) * SIDE : (column + 2) * SIDE]
        pixels[place] = tile(rng, (row, column) in tumour)
    pixels = pixels.repeat(finer, 0).repeat(finer, 1)
    path.parent.mkdir(exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        for level, step in enumerate((1, 2)):
            scale = {"resolution": (1e4 / mpp / step,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            file.write(pixels[::step, ::step], tile=(32, 32), subfiletype=level, metadata=None, **scale)
    return path


def run(*words, status=0):
    assert main(list(map(str, words))) == status


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """A study that one command made of 80 slides, two of each patient."""
    folder, rng = tmp_path_factory.mktemp("slides"), np.random.default_rng(0)
    for number in range(80):
        write_slide(folder / "slides" / f"s{number}.tif", rng, [tuple(rng.integers(4, size=2))] * (number % 2))
    write_slide(folder / "slides" / "s80.tif", rng, tissue=False)
    rows = [(f"s{number}", ("normal", "tumour")[number % 2], f"P{number // 2}") for number in range(81)]
    pd.DataFrame(rows, columns=["slide", "label", "patient"]).to_csv(folder / "sheet.csv", index=False)
    run(
        "train",
        folder / "slides",
        "--labels",
        folder / "sheet.csv",
        "--size",
        SIDE,
        *QUICKLY,
        "--out",
        folder / "study",
    )
    return uq.Study.load(folder / "study")


def predicted(study, *given, out, status=0):
    run("predict", study.path, *given, "--out", out / "new.csv", status=status)
    return read_csv(out / "new.csv").set_index("file")


def test_slide_labels_alone_give_a_rule_that_is_certified_by_patient(slides):
    split = read_csv(slides.path / "split.csv")
    assert split.groupby("patient").part.nunique().max() == 1 and len(split) == 80
    assert slides.record.audit["skipped"] == [{"file": "s80.tif", "reason": "is empty: no tissue was found in it"}]
    assert uq.evaluation.metrics(slides.predictions("calibration"))["auc"] > 0.95
    assert slides.policy.threshold is not None
    choice = slides.record.account.facts["Choice of model"]
    scores = {name: float(choice.split(f"{name} ")[1][:5]) for name in ("attention", "mean", "max")}
    assert scores[slides.record.account.recipe["model"]] == min(scores.values())


def test_a_slide_is_its_tiles_at_any_resolution_and_its_features_in_any_order(slides, tmp_path):
    new = tmp_path / "new"
    for name, finer in (("plain", 1), ("finer", 2)):
        write_slide(new / f"{name}.tif", np.random.default_rng(1), [(2, 1)], 2.0 / finer, finer)
    features = embedded_slide(new / "plain.tif", Cutting(SIDE, 2.0, 2.0), trunk.Trunk())
    pixels = tifffile.imread(new / "plain.tif").astype(np.float32)
    by_hand = colours(np.stack([pixels[y : y + SIDE, x : x + SIDE] for x, y in features.coords]))
    np.testing.assert_allclose(features.values, by_hand, rtol=1e-5)
    write_features(new / "embedded.h5", features)
    np.save(new / "shuffled.npy", np.random.default_rng(0).permutation(np.pad(features.values, ((0, 70), (0, 0)))))
    table = predicted(slides, new, out=tmp_path)
    assert sorted(table.index) == ["embedded.h5", "finer.tif", "plain.tif", "shuffled.npy"]
    for column in ("p_tumour", "unfamiliarity"):
        np.testing.assert_allclose(table[column].astype(float), float(table[column].iloc[0]), atol=1e-4)
    together = slides.decide([features.values, np.tile(features.values, (3, 1))]).probabilities[:, 1]
    np.testing.assert_allclose(together, float(table.p_tumour.iloc[0]), atol=1e-5)


def test_bags_that_cannot_be_judged_are_referred_with_the_cause(slides, tmp_path):
    new, rng = tmp_path / "new", np.random.default_rng(0)
    write_slide(new / "glass.tif", rng, tissue=False)
    write_slide(new / "coarse.tif", rng, mpp=3.0)
    write_slide(new / "silent.tif", rng, mpp=None)
    for name, values in {"none": np.ones((0, LENGTH)), "zeros": np.zeros((4, LENGTH)), "long": np.ones((4, 9))}.items():
        np.save(new / f"{name}.npy", values)
    np.save(new / "foreign.npy", rng.normal(size=(16, LENGTH)))
    table = predicted(slides, new, out=tmp_path, status=3)
    causes = {"glass.tif": "no tissue", "coarse.tif": "coarser", "silent.tif": "scale", "long.npy": "9 numbers"}
    causes |= {"none.npy": "empty", "zeros.npy": "empty", "foreign.npy": "unfamiliar"}
    assert set(table.refer) == {"true"} and all(cause in table.refer_reason[name] for name, cause in causes.items())


def test_slide_draws_the_tumour_where_it_is(slides, tmp_path, cli):
    path = write_slide(tmp_path / "new" / "case.tif", np.random.default_rng(1), [(2, 1)], 1.0, 2)
    status, printed = cli("slide", slides.path, path, "--out", tmp_path / "out")
    assert status == 0 and "1 bags" in printed
    decided = read_csv(tmp_path / "out" / "slides.csv").set_index("file")
    pd.testing.assert_frame_equal(decided, predicted(slides, path, out=tmp_path))
    tiles = json.loads((tmp_path / "out" / "case" / "regions.geojson").read_text())["features"]
    best = max(tiles, key=lambda each: each["properties"]["measurements"]["evidence"])
    assert len(tiles) == 16 and shapely.geometry.shape(best["geometry"]).bounds == (64, 96, 96, 128)
    assert (tmp_path / "out" / "case" / "overlay.png").exists()
    status, printed = cli("slide", slides.path, shutil.copy(path, tmp_path / "other.tif"), "--out", tmp_path / "out")
    assert status and "holds other slides: case" in printed


def test_files_from_embed_give_the_rule_that_their_slides_would(slides, tmp_path):
    folder = slides.path.parent
    run("embed", *(folder / "slides" / f"s{number}.tif" for number in range(4)), "--size", SIDE, "--out", tmp_path)
    assert uq.data.load(tmp_path, folder / "sheet.csv").preprocessing == slides.preprocessing


def test_a_trunk_that_has_changed_is_refused(slides, monkeypatch):
    monkeypatch.setattr("tfp_uq.models.bag.member_embedder", lambda *given: lambda images: 1.1 * colours(images))
    trunk._load.cache_clear()
    with pytest.raises(InputError, match="no longer the network"):
        slides.predict(slides.path.parent / "slides" / "s0.tif")
    trunk._load.cache_clear()


def test_the_scale_of_tiles_follows_the_slides_and_is_never_guessed(tmp_path):
    rng = np.random.default_rng(0)
    fine, silent = write_slide(tmp_path / "a.tif", rng, mpp=0.25), write_slide(tmp_path / "b.tif", rng, mpp=None)
    assert Cutting.for_slides([fine, silent]) == Cutting(224, 0.5, 0.5, None)
    assert Cutting.for_slides([fine, silent], mpp=0.5).unstated is None
    assert Cutting.for_slides([silent], mpp=0.5).unstated == 0.5
    with pytest.raises(InputError, match="No scale is stated"):
        Cutting.for_slides([silent])
    tifffile.imwrite(tmp_path / "patch.tif", np.zeros((64, 64, 3), np.uint8), tile=(32, 32), resolution=(2e4, 2e4))
    assert is_slide(silent) and not is_slide(tmp_path / "patch.tif")


def write_folders(root, count, seed=0):
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        for member in range(2 + number % 3):
            name = f"smear{number}/cell{number}-{member}.png"
            save(root / name, np.uint8(tile(rng, number % 2 and not member)))
            rows.append((name, f"smear{number}", ("normal", "tumour")[number % 2]))
    return pd.DataFrame(rows, columns=["file", "smear", "label"])


def test_folders_and_units_give_the_same_bags(tmp_path):
    sheet = write_folders(tmp_path / "cells", 12)
    for label, rows in sheet.groupby("label"):
        for smear in set(rows.smear):
            shutil.copytree(tmp_path / "cells" / smear, tmp_path / "sorted" / label / smear)
    ways = [
        uq.data.load(tmp_path / "cells", sheet[["smear", "label"]].drop_duplicates(), bags=True),
        uq.data.load(tmp_path / "cells", sheet, bags=True, per="smear"),
        uq.data.load(tmp_path / "sorted", bags=True),
    ]
    for cases in ways:
        names = cases.table.file.str.split("/").str[-1]
        assert dict(zip(names, cases.labels, strict=True)) == {f"smear{n}": n % 2 for n in range(12)}
        members = np.stack([uq.data.read_image(path) for path in sorted((tmp_path / "cells" / "smear1").iterdir())])
        np.testing.assert_allclose(cases.images(names == "smear1")[0, :3], colours(members), rtol=1e-5)

    with pytest.raises(InputError, match="1 bags have different labels: smear0"):
        uq.data.load(tmp_path / "cells", sheet.assign(label=["tumour", *sheet.label[1:]]), bags=True, per="smear")
    shutil.copy(tmp_path / "cells" / sheet.file[0], tmp_path / "sorted" / "normal" / "smear2" / "copy.png")
    assert uq.data.load(tmp_path / "sorted", bags=True).audit.near_copies in (
        [["normal/smear0", "normal/smear2"]],
        [["normal/smear2", "normal/smear0"]],
    )


def test_bags_need_to_be_told_apart(tmp_path):
    for number in range(6):
        save(tmp_path / "ab"[number % 2] / f"{number}.png", np.uint8(tile(np.random.default_rng(number), False)))
    with pytest.raises(InputError, match="which files belong together"):
        uq.data.load(tmp_path, bags=True)


def test_a_folder_is_decided_whole_or_referred(tmp_path):
    write_folders(tmp_path / "cells", 60)[["smear", "label"]].drop_duplicates().to_csv(tmp_path / "a.csv", index=False)
    run(
        "train",
        tmp_path / "cells",
        "--labels",
        tmp_path / "a.csv",
        "--bags",
        "--model",
        "mean",
        *QUICKLY,
        "--out",
        tmp_path / "study",
    )
    study, new = uq.Study.load(tmp_path / "study"), tmp_path / "new"
    write_folders(new, 4, seed=1)
    (new / "empty").mkdir()
    (new / "smear2" / "cell2-0.png").write_text("damaged")
    table = predicted(study, new, out=tmp_path, status=3)
    assert table.prediction.to_dict() == {
        "empty": "",
        "smear0": "normal",
        "smear1": "tumour",
        "smear2": "",
        "smear3": "tumour",
    }
    assert table.refer_reason["empty"] == "unreadable: is empty" and "cell2-0.png" in table.refer_reason["smear2"]
    run("explain", study.path, new / "smear1", "--out", tmp_path / "why")
    members = pd.read_csv(tmp_path / "why" / "smear1" / "tiles.csv")
    assert members.file[members.evidence.idxmax()] == "cell1-0.png"


def write_bags(folder, count, members, length=LENGTH):
    """As CLAM writes them. The first member of every other bag is shifted."""
    rng = np.random.default_rng(0)
    for number in range(count):
        values = rng.standard_normal((members, length), np.float32)
        values[0, :3] += 4 * (number % 2)
        (own := folder / ("normal", "tumour")[number % 2]).mkdir(parents=True, exist_ok=True)
        with h5py.File(own / f"{number}.h5", "w") as file:
            file["features"], file["coords"] = values, np.column_stack(np.divmod(np.arange(members), 5)) * 512
            file["coords"].attrs["patch_size"] = 256
    return folder


def test_training_holds_a_batch_of_bags_and_not_all(tmp_path):
    from tfp_uq.training.bags import prepare
    from tfp_uq.training.recipes import Recipe

    split = uq.data.load(write_bags(tmp_path, 40, 2000, 64)).split()
    tracemalloc.start()
    examples = prepare(Recipe("attention"), split.train, split.validation)[2]
    batches = [examples.read(np.array(rows)).sum() for rows in ([0, 1], [0, 1], [1, 0])]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 2000 * 64 * 4 and batches[0] == batches[1] != pytest.approx(batches[2])


@pytest.mark.slow
def test_attention_finds_the_member_that_matters_and_both_exports_take_any_bag(tmp_path):
    import onnxruntime
    import tensorflow as tf

    folder = write_bags(tmp_path / "bags", 240, 20)
    run("train", folder, "--model", "attention", *QUICKLY, "--folds", 2, "--out", tmp_path / "study")
    run("explain", tmp_path / "study", folder / "tumour", "--limit", 1, "--out", tmp_path / "why")
    tiles = pd.concat(map(pd.read_csv, (tmp_path / "why").glob("*/tiles.csv")))
    assert roc_auc_score(tiles.index == 0, tiles.attention) > 0.95 and set(tiles.side) == {512}

    study = uq.Study.load(tmp_path / "study")
    signature = tf.saved_model.load(str(uq.export(study, tmp_path / "served").path)).signatures["serving_default"]
    session = onnxruntime.InferenceSession(uq.export(study, tmp_path / "onnx", format="onnx").path)
    names = [each.name for each in session.get_outputs()]
    huge = np.random.default_rng(1).standard_normal((1, 100_000, LENGTH), np.float32)
    for ask, fewest in (
        (lambda bag: {name: value.numpy() for name, value in signature(features=tf.constant(bag)).items()}, 0),
        (lambda bag: dict(zip(names, session.run(names, {"features": bag}), strict=True)), 1),
    ):
        np.testing.assert_allclose(ask(huge)["probabilities"], study.decide(huge).probabilities, atol=1e-4)
        for empty in (0 * huge[:, :fewest], 0 * huge[:, :3]):
            assert ask(empty)["refer"].all() and ask(empty)["refer_reason"].astype(str) == "unreadable: is empty"


@pytest.mark.slow
def test_a_named_backbone_embeds_the_members_of_a_unit_beside_its_covariates(preset, tmp_path):
    sheet = write_folders(tmp_path / "cells", 60)
    sheet.assign(age=sheet.smear.str[5:].astype(int) % 7 + 40.5).to_csv(tmp_path / "a.csv", index=False)
    data = (tmp_path / "cells", "--labels", tmp_path / "a.csv")
    options = ("--bags", "--per", "smear", "--covariates", "age", "--model", preset, "--size", 32)
    run("train", *data, *options, *QUICKLY, "--out", tmp_path / "study")
    study = uq.Study.load(tmp_path / "study")
    assert study.policy.units is None and study.preprocessing.alone.members.trunk.model == preset
    table, stored = predicted(study, *data, out=tmp_path), study.policy.apply(study.predictions("test"))
    again = table.p_tumour[stored.calibrated.columns["file"]].astype(float)
    np.testing.assert_allclose(again, stored.probabilities[:, 1], atol=1e-4)
    np.testing.assert_allclose(
        study.decide(study.load_data(data[0], data[2])).probabilities[:, 1], table.p_tumour.astype(float), atol=1e-4
    )
    run("explain", study.path, *data, "--limit", 1, "--out", tmp_path / "why")
