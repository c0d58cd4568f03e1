import numpy as np
import pandas as pd
import pytest

import tfp_uq as uq
from tests.helpers import FIXTURE_STUDY, read_csv, write_patients
from tests.test_adapt import network, site
from tfp_uq.data.selection import most_informative, random_sample
from tfp_uq.errors import InputError, InputWarning
from tfp_uq.workflows.select import select


@pytest.fixture(scope="module")
def study():
    return uq.Study.load(FIXTURE_STUDY)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_patients(tmp_path_factory.mktemp("site") / "images", patients=40, each=4, seed=7)


def test_every_image_has_the_same_chance_in_the_random_sample_whatever_its_patients_size():
    sizes = np.tile([1, 4, 25], 40)
    patients, rng = np.repeat(np.arange(len(sizes)), sizes), np.random.default_rng(0)
    samples = [random_sample(patients, 120, 0.5, rng) for _ in range(400)]
    assert all(len(set(rows)) == 120 for rows in samples)
    chances = np.bincount(np.concatenate(samples), minlength=len(patients)) / len(samples)
    for size in (1, 4, 25):
        assert chances[sizes[patients] == size].mean() == pytest.approx(0.1, rel=0.08)
    assert 25 < np.mean([len(set(patients[rows])) for rows in samples]) < 60


def test_the_chosen_are_informative_and_spread_over_clusters_and_patients():
    rng = np.random.default_rng(0)
    clusters, patients = np.repeat(np.arange(4), 50), np.arange(200) // 5
    features = 10 * np.eye(4)[clusters] + rng.normal(size=(200, 4))
    information = np.where(np.arange(200) % 10 == 0, 1.0, 0.01) + 0.1 * (clusters == 0) * (np.arange(200) % 10 == 0)
    rows = most_informative(information, features, patients, 4, seed=0)
    assert sorted(clusters[rows]) == [0, 1, 2, 3] and (information[rows] >= 1).all()
    rows = most_informative(np.where(patients < 2, 1, 0.1), features, patients, 12, seed=0)
    assert len(set(patients[rows])) == 12 and {0, 1} <= set(patients[rows])


def test_the_random_rows_do_not_depend_on_the_model_and_the_chosen_have_more_information(study, folder, tmp_path):
    assert set(select(study, folder, 40).selected_as) == {"random"}
    sheet = select(study, folder, 40, random_share=0.5)
    random, chosen = (sheet[sheet.selected_as == mark] for mark in ("random", "chosen"))
    assert len(random) == len(chosen) == 20 and (sheet.label == "").all() and sheet.file.is_unique
    assert not set(random.patient) & set(chosen.patient) and chosen.patient.nunique() == 20
    everything = study.decide(folder).calibrated
    ranks = pd.Series(everything.mutual_information, everything.columns["file"]).rank(pct=True)
    # The mean rank of 20 random rows is 0.5, with a standard deviation of 0.06.
    assert ranks[chosen.file].mean() > 0.7 > ranks[random.file].mean() > 0.3

    with pytest.warns(InputWarning):
        plain = uq.Study.from_model(network(), site(0).split(), tmp_path / "plain", max_error=0.2)
    with pytest.warns(InputWarning, match="entropy"):
        other = select(plain, folder, 40, random_share=0.5)
    assert list(other.file[:20]) == list(random.file) and set(other.file) != set(sheet.file)


@pytest.mark.slow
def test_a_filled_sheet_goes_back_to_adapt_and_is_never_replaced(study, folder, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(folder.parent)
    path = tmp_path / "sheet.csv"
    command = ("select", study.path, "images", "--count", 90, "--random-share", "60%", "--out", path)
    assert cli(*command)[0] == 0
    status, printed = cli(*command)  # a blank sheet may be replaced
    assert status == 0 and "54 were drawn at random" in printed

    sheet = read_csv(path)
    sheet["label"] = [str(int("/lesion/" in file)) for file in sheet.file]
    sheet.loc[[1, 2, 80], "label"] = ""
    sheet.drop(index=3).rename(columns=str.upper).to_csv(tmp_path / "filled.csv", sep=";", index=False)
    sheet.to_csv(path, index=False)
    filled = path.read_bytes()
    status, printed = cli(*command)
    assert status == 1 and "changed after" in printed and path.read_bytes() == filled

    monkeypatch.chdir(tmp_path)
    status, printed = cli(*(command := ("adapt", study.path, folder, "--labels", "filled.csv", "--out", "new")))
    assert status == 1 and "3 of the sheet's random rows are unlabelled or missing" in printed, printed
    sheet.loc[[1, 2], "label"] = [str(int("/lesion/" in file)) for file in sheet.file[[1, 2]]]
    sheet.rename(columns=str.upper).to_csv("filled.csv", sep=";", index=False)
    assert cli(*command)[0] == 0
    new, chosen = uq.Study.load("new"), set(sheet.patient[sheet.selected_as == "chosen"])
    judging = [new.predictions(part).columns["patient"] for part in ("validation", "calibration", "test")]
    assert sum(map(len, judging)) == 54 and not chosen & set(np.concatenate(judging))
    assert len(read_csv("new/split.csv")) == 89

    with pytest.warns(InputWarning, match="already has labels for 89"):
        again = select(new, folder, 10)
    labelled = {file.split("/")[-1] for file in read_csv("new/split.csv").file}
    assert not labelled & {file.split("/")[-1] for file in again.file}


def test_bad_requests_are_refused_and_unreadable_files_left_out(study, tmp_path):
    images = write_patients(tmp_path / "images", patients=3, each=2, seed=8)
    (tmp_path / "notes.csv").write_text("file,label\na.png,\n")
    for options, cause in [
        ({"count": 0}, "--count"),
        ({"count": 2, "random_share": 50}, "--random-share"),
        ({"count": 2, "out": tmp_path / "sheet.xlsx"}, "must name a .csv"),
        ({"count": 2, "out": tmp_path / "notes.csv"}, "no record of writing"),
    ]:
        with pytest.raises(InputError, match=cause):
            select(study, images, **options)
    next(images.rglob("*.png")).write_bytes(b"\x89PNG\r\n\x1a\n cut off")
    with pytest.warns(InputWarning) as warned:
        sheet = select(study, images, 50)
    assert list(sheet.selected_as) == ["random"] * 5  # where all are labelled, all can certify
    said = " ".join(str(warning.message) for warning in warned)
    assert "1 of the cases cannot be used" in said and "5 rows, not 50" in said
    with pytest.warns(InputWarning, match="No patients are known"):
        assert len(select(study, site(4, 3).images(), 4)) == 4
