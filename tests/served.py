"""A client of a running service, as a program or the review page would be."""

import base64
import contextlib
import io
import json
import random
import urllib.error
import urllib.request

import numpy as np
from PIL import Image

from tests.helpers import ROOT, read_csv
from tests.stored import cases_of
from tfp_uq.workflows.serve import serve

STORED = ROOT / "tests" / "fixtures" / "format-2"
PREDICT = "/v1/models/any:predict"


def b64(content):
    return {"b64": base64.b64encode(content).decode()}


def png(pixels):
    Image.fromarray(np.uint8(pixels)).save(content := io.BytesIO(), "png")
    return content.getvalue()


def made_up(count, seed=1, kind="plain"):
    """Instances for one of the stored studies, and each one's true label by its name."""
    pixels, sheet = cases_of(kind, count, seed)
    instances = [b64(png(own)) | {"file": name, "patient": name} for own, name in zip(pixels, sheet.file, strict=True)]
    return instances, dict(zip(sheet.file, sheet.label, strict=True))


class Client:
    def __init__(self, url):
        self.url = url

    def send(self, path, body=None, **headers):
        """The status and the bytes of the reply."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"} | headers)
        try:
            with urllib.request.urlopen(request, timeout=120) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read()

    def __call__(self, path, body=None):
        status, content = self.send(path, body)
        assert status == 200, content
        return json.loads(content)

    def predict(self, instances, **request):
        return self(PREDICT, {"instances": instances, **request})["predictions"]

    def table(self):
        return read_csv(io.BytesIO(self.send("/cases.csv")[1]))

    def next(self, seat="a"):
        return next(iter(self("/review/next", {"seat": seat})["cases"]), None)

    def judge(self, case, given, seat="a", **more):
        return self(f"/review/cases/{case['id']}/verdict", {"seat": seat, "reviewer": seat, "given": given} | more)

    def judge_all(self, verdict_on):
        while case := self.next():
            self.judge(case, verdict_on(case["name"]))


@contextlib.contextmanager
def serving(study, store, **options):
    with serve(study, store, port=0, wait=False, **options) as server:
        server.service._chance = random.Random(0)
        yield Client(server.url)
