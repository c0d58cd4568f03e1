"""Ask TF Serving about images over REST: python rest_client.py localhost:8501 IMAGE..."""

import base64
import json
import sys
import urllib.request
from pathlib import Path

address, *files = sys.argv[1:]
instances = [{"image_bytes": {"b64": base64.b64encode(Path(file).read_bytes()).decode()}} for file in files]
request = {"instances": instances}
with urllib.request.urlopen(f"http://{address}/v1/models/uq:predict", json.dumps(request).encode()) as reply:
    for answer in json.load(reply)["predictions"]:
        print(json.dumps({name: answer[name] for name in ("prediction", "probabilities", "refer", "refer_reason")}))
