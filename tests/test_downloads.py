"""Pretrained weights, from a stand-in for the hub on this machine."""

import errno
import http.server
import re
import socket
import threading
from hashlib import sha1

import pytest

import tfp_uq as uq
from tfp_uq.models.backbones import PRESETS, load_backbone
from tfp_uq.models.backbones.downloading import fetched

constants = pytest.importorskip("huggingface_hub.constants")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It answers with its `statuses`, by file name, and notes what it was `asked`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.asked.append(self.path)
            *_, revision, name = self.path.split("/")
            self.send_response(server.statuses.get(name, 200))
            for header in {
                "ETag": sha1(name.encode()).hexdigest(),
                "X-Repo-Commit": revision,
                "Content-Length": "2",
            }.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"{}")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.statuses = [], {}
        template = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # between retries
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", PRESETS)
def test_each_named_model_is_asked_for_at_one_commit_and_only_once(name, server):
    folder, asked = fetched(name, PRESETS[name]), list(server.asked)
    assert asked and all(re.search("/resolve/[0-9a-f]{40}/", path) for path in asked)
    assert fetched(name, PRESETS[name]) == folder and server.asked == asked


@pytest.mark.parametrize(
    ("name", "file", "status", "cause"),
    [
        ("dinov2-small", "model.safetensors", 503, "try again later"),
        ("resnet18", "config.json", 403, "access is refused"),
        ("hf://some/model", "config.json", 404, "no such model"),
    ],
)
def test_a_refusal_names_the_file_and_the_status(name, file, status, cause, server):
    server.statuses[file] = status
    with pytest.raises(uq.InputError, match=f"needs {file} .*answered {status} .{cause}.*--weights"):
        load_backbone(name, (64, 64), None, None)


def test_a_full_disk_and_offline_mode_are_not_blamed_on_the_network(server, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("huggingface_hub.file_download.http_get", full)
    with pytest.raises(uq.InputError, match=r"config\.json .*No space left on device"):
        load_backbone("resnet18", (64, 64), None, None)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(uq.InputError, match=r"config\.json .*offline mode"):
        load_backbone("resnet50", (64, 64), None, None)


def test_a_refused_connection_is_named(server, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", f"http://127.0.0.1:{deaf.getsockname()[1]}/")
        with pytest.raises(uq.InputError, match=r"config\.json .*refused"):
            load_backbone("resnet18", (64, 64), None, None)
