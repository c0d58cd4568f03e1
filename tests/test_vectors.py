"""Embeddings as the input, from files and from arrays."""

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import tfp_uq as uq
from tests.helpers import read_csv, save
from tfp_uq.inputs.vector.files import Features, write_features

LENGTH = 64


def embeddings(count, seed=0, encoder=0):
    """Vectors of one tiny norm, which a fixed floor on the variance would flatten. The first factor is the label."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng([encoder, 1]).normal(size=(8, LENGTH))
    factors = rng.normal(size=(count, 8))
    values = factors @ mixing + rng.normal(0, 0.5, (count, LENGTH))
    labels = np.where(factors[:, 0] + rng.normal(0, 0.4, count) > 0, "tumour", "normal")
    return np.float32(1e-3 * values / np.linalg.norm(values, axis=1, keepdims=True)), labels


def write(folder, values):
    folder.mkdir(exist_ok=True)
    for row, vector in enumerate(values):
        np.save(folder / f"{row}.npy", vector)
    return folder


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return uq.train(embeddings(1200), tmp_path_factory.mktemp("study"), folds=1, max_error=0.3, max_missed=1)


def test_an_array_trains_as_well_as_logistic_regression(study):
    (known, labels), (new, truth) = embeddings(1200), embeddings(1000, seed=1)
    theirs = LogisticRegression().fit(known / known.std(), labels).decision_function(new / known.std())
    decided = study.decide(new)
    assert roc_auc_score(truth, decided.probabilities[:, 1]) > roc_auc_score(truth, theirs) - 0.01
    assert decided.unfamiliar.mean() < 0.05 and decided.refer.mean() < 0.2
    assert "image" not in " ".join(study.report(study.path / "again").summary)


@pytest.mark.parametrize(("scale", "encoder"), [(1, 1), (1, 2), (0.5, 0), (2, 0), (1000, 0), (1e-3, 0), (0, 0)])
def test_another_encoder_or_scale_is_never_decided(study, scale, encoder):
    decided = study.policy.apply(study.predict(scale * embeddings(200, 2, encoder)[0]))
    assert decided.unfamiliar.all() and decided.refer.all()


def test_bad_files_are_referred_with_their_cause(study, tmp_path, cli):
    good = embeddings(1, 3)[0][0]
    write(tmp_path / "new", [good, good[None].astype(float), good[:-1], good * np.nan, np.stack([good, good])])
    (tmp_path / "new" / "5.pt").write_bytes(b"PK")
    assert cli("predict", study.path, tmp_path / "new", "--out", tmp_path / "new.csv")[0] == 3
    table = read_csv(tmp_path / "new.csv")
    assert table.p_tumour[0] == table.p_tumour[1] and (table.refer[2:] == "true").all()
    causes = ["has 63 numbers, but the model was trained on 64", "NaN", "holds 2 vectors", "torch.load"]
    assert all(cause in reason for cause, reason in zip(causes, table.refer_reason[2:], strict=True))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (np.ones((2, 9)), "has 9 numbers"),
        (np.ones(LENGTH), r"vector\[None\]"),
        (np.ones((2, 8, 8, 3)), "takes vectors"),
        (np.full((2, LENGTH), np.nan), "NaN"),
    ],
)
def test_a_bad_array_is_refused(study, given, cause):
    with pytest.raises(uq.InputError, match=cause):
        study.predict(given)


def test_a_sheet_of_the_images_labels_their_vectors_by_name(tmp_path):
    values, labels = embeddings(12)
    write(tmp_path / "features", values[:11])
    with h5py.File(tmp_path / "features" / "11.h5", "w") as file:
        file["features"] = values[11]
    save(tmp_path / "features" / "umap.png")
    sheet = pd.DataFrame({"file": [f"{row}.jpg" for row in range(12)], "label": labels})
    cases = uq.data.load(tmp_path / "features", sheet[::-1])
    rows = [int(name.split(".")[0]) for name in cases.table.file]
    np.testing.assert_array_equal(cases.images(), values[rows])
    assert np.array(cases.class_names)[cases.labels].tolist() == labels[rows].tolist() and len(rows) == 12
    assert "image" not in str(cases.audit).lower()


@pytest.mark.parametrize(("length", "encoder"), [(LENGTH - 1, "one"), (LENGTH, "other")])
def test_two_encoders_are_never_trained_on_together(tmp_path, length, encoder):
    for row, vector in enumerate(embeddings(4)[0]):
        own = (
            Features(vector, notes={"encoder": "one"}) if row else Features(vector[:length], notes={"encoder": encoder})
        )
        write_features(tmp_path / f"{row}.npy", own)
    with pytest.raises(uq.InputError, match=r"several encoders: 3 have 64 numbers from one.* 0\.npy has"):
        uq.data.load(tmp_path, pd.DataFrame({"file": list("0123"), "label": list("abab")}))


@pytest.mark.parametrize("stretch", [1, np.r_[1000, np.ones(LENGTH - 1)]], ids=["even", "one large feature"])
def test_an_image_that_was_embedded_twice_stays_in_one_part(stretch):
    values, labels = embeddings(400)
    values = values * stretch * 1000
    values[-20:] = values[:20].astype(np.float16)
    cases = uq.data.load(values, labels)
    assert sorted(sorted(map(int, group)) for group in cases.audit.near_copies) == [
        [row, 380 + row] for row in range(20)
    ]
    parts = pd.concat([part.table.part for part in cases.split()]).sort_index().to_numpy()
    assert (parts[:20] == parts[-20:]).all()


@pytest.mark.parametrize(("option", "cause"), [({"model": "resnet18"}, "features already"), ({"size": 8}, "--size")])
def test_what_is_for_images_is_refused(tmp_path, option, cause):
    with pytest.raises(uq.InputError, match=cause):
        uq.train(embeddings(200), tmp_path, keep=1, **option)


@pytest.mark.slow
def test_tune_and_compare_take_vectors(tmp_path):
    data, quick = embeddings(400), {"epochs": 3, "max_error": 0.4, "max_missed": 1}
    assert len(uq.tuning.tune(data, tmp_path / "tuned", trials=2, folds=1, **quick).record.account.trials) == 2
    compared = uq.compare(data, ["linear", "linear:laplace"], tmp_path / "compared", folds=2, **quick)
    assert len(compared.table) == 2 and "image" not in str(compared)
