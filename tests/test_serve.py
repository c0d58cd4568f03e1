"""The service as programs and reviewers use it. The contract suite holds its answers to `predict`'s."""

import http.client
import io
import itertools
import json
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from starlette.testclient import TestClient

import tfp_uq as uq
from tests.helpers import ROOT, python, read_csv
from tests.served import PREDICT, STORED, Client, b64, made_up, png, serving
from tests.stored import cases_of
from tests.volumes import write_series
from tfp_uq.inputs.bag.bag import Bag
from tfp_uq.inputs.volume.volume import Volume
from tfp_uq.server import drifting, reading, store, wire
from tfp_uq.server.app import make_app
from tfp_uq.server.review import title_of
from tfp_uq.workflows.adapt.stored import stored_cases
from tfp_uq.workflows.serve import serve

OTHER = {"normal": "tumour", "tumour": "normal"}


@pytest.fixture(scope="module")
def study():
    return uq.Study.load(STORED / "plain")


@pytest.fixture(scope="module")
def idle(study, tmp_path_factory):
    with serving(study, tmp_path_factory.mktemp("store")) as client:
        yield client


def test_the_example_client_works_and_every_form_of_request_agrees(idle, study, tmp_path):
    pixels = cases_of("plain", 2, 1)[0]
    for suffix in ("png", "tif", "bmp"):
        Image.fromarray(pixels[0]).save(tmp_path / f"a.{suffix}")
    client = [sys.executable, ROOT / "examples" / "rest_client.py", idle.url.removeprefix("http://")]
    printed = subprocess.run([*client, *tmp_path.iterdir()], capture_output=True, check=True).stdout.splitlines()
    answers = [*map(json.loads, printed), *idle.predict([pixels[0].tolist(), {"pixels": pixels[0].tolist()}])]
    by_column = idle(PREDICT, {"inputs": {"image_bytes": [b64(png(pixels[0]))]}})["outputs"]["probabilities"]
    found = [*(answer["probabilities"] for answer in answers), *by_column]
    np.testing.assert_allclose(found, study.decide(pixels[:1]).probabilities.repeat(6, axis=0), atol=1e-5)


def test_a_bad_image_fails_alone(idle):
    good, huge = made_up(1)[0][0], b64(png(np.zeros((900, 900, 3))))
    answers = idle.predict([b64(b"no image"), good, {"b64": "%\u00e9"}, huge, [[1.0]], b64(b"")])
    assert [answer["has_prediction"] for answer in answers] == [False, True, False, False, False, False]
    assert answers[1] == idle.predict([good])[0]
    for answer in (answers[0], *answers[2:]):
        assert answer["refer"] and answer["refer_reason"].startswith("unreadable") and answer["prediction"] == ""
        assert answer["probabilities"] == [-1, -1] and "tfp-uq-" not in answer["refer_reason"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"{", "must be JSON"),
        (b"[" * 100_000, "must be JSON"),
        ({"instances": []}, "1 to 1,024"),
        ({"instances": [{"b64": ""}] * 1025}, "1 to 1,024"),
        ({"instances": ["a.png"]}, "A case must be"),
        ({"instances": [{"b64": "", "age": 3}]}, "takes no age"),
        ({"instances": [{"b64": "", "file": "a" * 1001}]}, "at most 1,000"),
        ({"instances": [{"b64": ""}], "signature_name": "unit"}, "no signature"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_named_and_stores_nothing(idle, body, message):
    before, (status, content) = idle("/status")["cases"], idle.send(PREDICT, body)
    assert status == 400 and message in json.loads(content)["error"] and idle("/status")["cases"] == before


def test_foreign_hosts_and_origins_and_large_requests_are_refused(idle, monkeypatch):
    assert idle.url.startswith("http://127.0.0.1:")
    for headers in ({"Host": "other.example"}, {"Host": "localhost.other.example"}, {"Origin": "http://other.example"}):
        assert idle.send("/cases.csv", **headers)[0] == idle.send(PREDICT, {}, **headers)[0] == 403
    assert idle.send("/status", Origin="null")[0] == idle.send("/status", Origin="http://127.0.0.1:1")[0] == 403
    assert idle.send("/status", Origin=idle.url)[0] == idle.send("/status", Host="localhost:9")[0] == 200
    assert idle.send(PREDICT, b"", **{"Content-Length": str(wire.MOST_BYTES + 1)})[0] == 413
    monkeypatch.setattr("tfp_uq.server.guard.MOST_BYTES", 10)
    connection = http.client.HTTPConnection(idle.url.removeprefix("http://"))
    connection.request("POST", PREDICT, iter([b" " * 20]))
    assert connection.getresponse().status == 413


def test_another_host_needs_its_token(study, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tfp_uq.server.running.is_loopback", lambda host: False)
    with serve(study, tmp_path, port=0, wait=False) as server:
        client, token = Client(server.url), server.token
        assert len(token) >= 32 and f"/?token={token}" in capsys.readouterr().out
        for path in (
            "/",
            "/cases.csv",
            "/metrics",
            "/review/cases/1/pictures/0",
            "/?token=x",
            f"/status?token={token}",
        ):
            assert client.send(path)[0] == client.send(path, Authorization="Bearer \u00e9")[0] == 401
        assert client.send("/health")[0] == client.send("/status", Authorization=f"Bearer {token}")[0] == 200
        browser = TestClient(make_app(server.service, "ward.example", token), "http://ward.example")
        assert browser.get(f"/?token={token}").url.query == b"" and browser.get("/status").status_code == 200
        assert browser.get("/status", headers={"Host": "other.example"}).status_code == 403
    with serve(study, tmp_path, port=0, wait=False) as server:
        assert server.token == token


def test_health_metrics_and_an_openapi_page_of_its_own_files(idle):
    assert idle("/health") == {"status": "ok"} and b"tfp_uq_stopped 0.0" in idle.send("/metrics")[1]
    assert "/v1/models/{name}:predict" in idle("/openapi.json")["paths"] and b"https://" not in idle.send("/docs")[1]


def test_concurrent_requests_are_batched_and_each_gets_its_own_answer(study, tmp_path):
    instances = made_up(48)[0]
    with serve(study, tmp_path, port=0, wait=False) as server, ThreadPoolExecutor(16) as pool:
        with server.service.store.lock:  # so that they gather
            coming = pool.map(lambda one: Client(server.url).predict([one])[0]["probabilities"], instances)
            time.sleep(0.5)
        np.testing.assert_allclose(list(coming), study.decide(cases_of("plain", 48, 1)[0]).probabilities, atol=1e-4)
        assert server.service.counts["batches"] < server.service.counts["cases"] == 48


def test_nothing_tells_an_audited_case_before_its_verdict(study, tmp_path):
    with serving(study, tmp_path, audit=0.5) as client:
        assert client("/review/cases", {"instances": made_up(240)[0]}) == {"added": 240, "unreadable": 0}
        table, status, order = client.table().set_index("file"), client("/status"), []
        is_audited, is_referred = table.audited == "true", table.refer == "true"
        assert not (is_audited & is_referred).any() and 0.3 < is_audited.sum() / (~is_referred).sum() < 0.7
        assert status["waiting"] == (is_audited | is_referred).sum() == 240 - status["kept"]
        while case := client.next(str(len(order))):
            assert set(case) == {"id", "name", "pictures", "columns"}
            order.append(case["name"])
        assert client.send(f"/review/cases/{table.arrival[order[0]]}/heat/0")[0] == 404
        assert not {each["name"] for each in client("/review/decided")["kept"]} & set(order)
    assert len(set(order)) == len(order) == status["waiting"]
    queue = table.loc[order].assign(place=range(len(order)), urgency=lambda own: own.p_tumour.astype(float))
    assert queue[queue.refer == "true"].urgency.is_monotonic_decreasing
    assert abs(queue[queue.refer == "false"][["place", "urgency"]].corr().iloc[0, 1]) < 0.5


def test_a_verdict_is_recorded_revealed_and_undone_and_text_stays_text(study, tmp_path):
    with serving(study, tmp_path, audit=1) as client:
        client.predict([one | {"file": f"={at}+\ud800\0"} for at, one in enumerate(made_up(2)[0])])
        first, second = client.next("a"), client.next("b")
        path = f"/review/cases/{first['id']}"
        assert client.send(f"{path}/verdict", {"seat": "b", "reviewer": "b", "given": ["normal"]})[0] == 409
        assert client.send(f"{path}/verdict", {"seat": "a", "reviewer": "a", "given": ["cat"]})[0] == 400
        assert client.send(f"{path}/verdict", {"seat": "a", "reviewer": " ", "given": ["normal"]})[0] == 400
        shown = client.judge(first, ["tumour"], note="@a\nb")
        assert "for the audit" in shown["why"] and shown["answer"]["Likely class"].startswith("normal")
        assert Image.open(io.BytesIO(client.send(f"{path}/heat/0")[1])).size == (8, 8)
        assert client.judge(second, None, "b")["verdict"] == "Cannot be judged"
        table = client.table().set_index("arrival").loc[[str(first["id"]), str(second["id"])]]
        assert table[["label", "reviewer", "note", "cannot_be_judged"]].to_numpy().tolist() == [
            ["tumour", "a", "'@a b", "false"],
            ["", "b", "", "true"],
        ]
        assert table.file.str.startswith("'=").all() and table.judged.str.endswith("Z").all()
        assert client.send(f"{path}/undo", {"seat": "b", "reviewer": "b"})[0] == 409
        client(f"{path}/undo", {"seat": "a", "reviewer": "a"})
        assert client.next("b") is None and client.next("a") == first and not client.table().label.any()


def test_numbered_classes_are_named_by_what_they_mean():
    task = uq.Study.load(ROOT / "saved_models" / "idc").policy.task
    assert [title_of(task, name) for name in task.names] == ["No disease", "Disease"]


def test_a_broken_promise_stops_the_rule_until_a_new_study_is_certified(study, tmp_path):
    instances, truth = made_up(60)
    with serving(study, tmp_path / "store", audit=1) as client:
        client.predict(instances)
        while not client("/status")["stopped"]:
            client.judge(case := client.next(), [OTHER[truth[case["name"]]]])
        client(f"/review/cases/{case['id']}/undo", {"seat": "a", "reviewer": "a"})
        assert not client("/status")["stopped"]
        client.judge_all(lambda name: [OTHER[truth[name]]])
        (tmp_path / "cases.csv").write_bytes(client.send("/cases.csv")[1])
        risks, found = client("/status")["risks"], study.monitor(tmp_path / "cases.csv")
        assert found.promise_broken and [each["p_value"] for each in found.risks] == [r["p_value"] for r in risks]
    with serving(study, tmp_path / "store") as client:
        assert "promise is broken" in client("/status")["stopped"]["text"]
        answers = client.predict(instances[:5])
        assert {answer["refer_reason"] for answer in answers} == {"promise broken"}
        assert all(answer["refer"] and all(answer["prediction_set"]) for answer in answers)
    with serving(again := study.with_record(identity="another"), tmp_path / "store") as client:
        assert not client("/status")["stopped"] and not client.predict(instances[:1])[0]["refer"]
        (tmp_path / "cases.csv").write_bytes(client.send("/cases.csv")[1])
    assert uq.Study.monitor(again, tmp_path / "cases.csv").promise_broken is False


def test_drift_stops_the_rule_before_the_answer_and_copies_are_no_drift(study, tmp_path, monkeypatch):
    monkeypatch.setattr(drifting, "_ROUND", 100)
    with serving(study, tmp_path) as client:
        for instances in (made_up(100)[0], [one | {"patient": at} for at, one in enumerate(made_up(6)[0][5:] * 100)]):
            assert "drift" not in {answer["refer_reason"] for answer in client.predict(instances)}
        darker = [b64(png(own - 25)) | {"patient": at} for at, own in enumerate(cases_of("plain", 100, 2)[0])]
        answers = client.predict(darker)
        assert {answer["refer_reason"] for answer in answers} == {"drift", "unfamiliar"}
        assert client("/status")["stopped"]["reason"] == "drift"


def test_only_the_random_sample_certifies(study, tmp_path):
    instances, truth = made_up(160)
    with serving(study, tmp_path, audit=0) as client:
        client.predict(instances[:60])
        client.judge_all(lambda name: [truth[name]])
        with pytest.raises(uq.InputError, match="referred cases cannot stand in"):
            study.adapt(tmp_path, tmp_path.with_name("new"))
    with serving(study, tmp_path, audit=0.5) as client:
        client.predict(instances[60:])
        for _ in range(5):
            client.judge(case := client.next(), [truth[case["name"]]])
        with pytest.raises(uq.InputError, match="that still wait"):
            stored_cases(study, tmp_path)
        client.judge_all(lambda name: [truth[name]])
        table, cases = client.table(), stored_cases(study, tmp_path)
    marks = dict(zip(cases.table.file.str.split("/").str[1], cases.table.selected_as, strict=True))
    judged = table[table.label != ""]
    assert marks == dict(zip(judged.file, judged.sampled.map({"true": "random", "false": "chosen"}), strict=True))
    assert {"true", "false"} == set(judged.refer[judged.sampled == "true"])
    np.testing.assert_array_equal(cases.images(), cases_of("plain", 160, 1)[0][judged.index])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "per", "findings"])
def test_adapt_learns_from_a_store(kind, tmp_path, cli):
    instances, truth = made_up(500, kind=kind)
    instances = [one | {"lesion": one["file"]} for one in instances] if kind == "per" else instances
    with serving(uq.Study.load(STORED / kind), tmp_path / "store", audit=1) as client:
        client.predict(instances)
        client.judge_all(lambda name: [own for own in truth[name].split("|") if own != "No Finding"])
    status, printed = cli("adapt", STORED / kind, tmp_path / "store", "--out", tmp_path / "new", "--max-error", 0.3)
    assert status == 0 and "random sample has 500 judged cases" in printed, printed
    with serving(uq.Study.load(tmp_path / "new"), tmp_path / "store") as client:
        assert not all(answer["refer"] for answer in client.predict(instances[:20]))


def test_no_dicom_tag_is_stored_and_a_series_is_one_case(study, tmp_path):
    values = np.random.default_rng(0).integers(0, 200, (8, 8, 8))
    write_series(tmp_path / "series", values, np.eye(4), "ID-4711", PatientName="Example^Name")
    slices = [b64(path.read_bytes()) | {"file": path.name} for path in (tmp_path / "series").iterdir()]
    with serving(study, tmp_path / "store", audit=1) as client:
        assert client.predict([{"b64": slices[0]["b64"]}])[0]["has_prediction"]
    kept = b"".join(path.read_bytes() for path in (tmp_path / "store").iterdir())
    assert not any(tag in kept for tag in (b"ID-4711", b"Example^Name", b"DICM"))

    rule = Volume(size=(8, 8, 8), spacing=1.0, intensity="stretch")
    sent = wire.parse(json.dumps({"instances": slices}).encode(), rule, study.policy)
    (case,), _ = reading.read(reading.as_dropped(sent, rule, study.policy), rule, study.policy)
    np.testing.assert_array_equal(case.members[0].prepared, rule.read(tmp_path / "series"))


def test_a_file_is_never_taken_for_a_whole_bag(study):
    rule, files = Bag(3, depth=0), []
    for values in np.eye(3):
        np.save(content := io.BytesIO(), values)
        files.append(b64(content.getvalue()))
    with pytest.raises(uq.InputError, match="decides bags"):
        wire.parse(json.dumps({"instances": files}).encode(), rule, study.policy)
    sent = wire.parse(json.dumps({"instances": [{"image_bytes": files}]}).encode(), rule, study.policy)
    np.testing.assert_array_equal(reading.read(sent, rule, study.policy)[0][0].members[0].prepared, np.eye(3))


def test_a_store_of_the_first_format_opens_whole(study, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "store-1", tmp_path / "store")
    with serving(study, folder) as client:
        then = read_csv(folder / "cases.csv")
        assert client.table()[list(then)].equals(then) and client("/status")["risks"][0]["cases"] > 0
        assert client.send(f"/review/cases/{client.next()['id']}/pictures/0")[1].startswith(b"\x89PNG")
    assert len(stored_cases(study, folder)) == (then.label != "").sum()


def test_what_cannot_be_served_is_refused(study, idle, tmp_path):
    def refused(message, own=study, folder=tmp_path, **options):
        with pytest.raises(uq.InputError, match=message):
            serve(own, folder, wait=False, **{"port": 0} | options)

    refused("Change --port", port=int(idle.url.rpartition(":")[2]))
    refused("share from 0 to 1", audit=5)
    with serving(study, tmp_path):
        refused("Another service")
    refused("a store of its own", uq.Study.load(STORED / "grades"))
    refused("is a file", folder=tmp_path / store.FILE)
    sqlite3.connect(tmp_path / store.FILE).execute("PRAGMA user_version = 2").connection.close()
    refused("newer release")
    (tmp_path / store.FILE).write_text("mine " * 100)
    refused("cannot be opened as a store")
    assert (tmp_path / store.FILE).read_text() == "mine " * 100


@pytest.mark.slow
def test_a_kill_under_load_loses_no_answer_and_no_verdict(study, tmp_path):
    pytest.importorskip("tf2onnx")
    uq.export(study, tmp_path, format="onnx")
    command = [sys.executable, "-m", "tfp_uq", "serve", tmp_path / "model.onnx", "--store", tmp_path / "store"]
    instances, answered, judged, numbers = made_up(200)[0], {}, {}, itertools.count()

    def send(client):
        name = f"{next(numbers)}.png"
        answered[name] = client.predict([instances[int(name[:-4]) % 200] | {"file": name}])[0]["prediction"]

    def judge(client):
        if case := client.next(seat := str(threading.get_ident())):
            judged[case["name"]] = client.judge(case, ["tumour"], seat)["verdict"]

    def until_killed(work, client):
        with pytest.raises((OSError, http.client.HTTPException)):
            while True:
                work(client)

    for least in (100, 200, 300):
        with subprocess.Popen(
            [*command, "--port", "0", "--audit", "0.5"], stdout=subprocess.PIPE, text=True
        ) as process:
            client = Client(next(line for line in process.stdout if "Review page" in line).split()[-1].rstrip("/"))
            with ThreadPoolExecutor(10) as pool:
                workers = [pool.submit(until_killed, work, client) for work in [send] * 8 + [judge] * 2]
                while (len(answered) < least or len(judged) < least / 20) and not any(each.done() for each in workers):
                    time.sleep(0.01)
                process.kill()
            assert [each.result() for each in workers] and len(answered) >= least
    with serving(study, tmp_path / "store") as client:
        table = client.table().set_index("file")
    assert table.prediction[list(answered)].to_dict() == answered and table.label[list(judged)].to_dict() == judged

    code = """
import sys
from pathlib import Path
from tests.served import made_up, serving
from tfp_uq.exports.runtime import ExportedStudy
with serving(ExportedStudy(Path(sys.argv[1], "model.onnx")), Path(sys.argv[1], "other"), audit=1) as client:
    client.predict(made_up(1)[0])
    client.judge(client.next(), ["normal"])
    assert client.send("/review/cases/1/heat/0")[0] == 200 and not {"tensorflow", "keras"} & set(sys.modules)
"""
    python(code, tmp_path)
