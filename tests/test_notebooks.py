import json

import matplotlib
import pytest

from tests.helpers import ROOT, write_patients

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def code_cells(path):
    return [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize(
    "path", [pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem[0] != "1")) for path in NOTEBOOKS]
)
def test_a_notebook_runs_at_a_small_size(path, preset, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    # The first runs on the digits, as it is stored, and the others on a folder.
    data = None if path == NOTEBOOKS[0] else write_patients(tmp_path / "images", patients=10, each=6)
    names, (parameters, *cells) = {}, code_cells(path)
    exec("".join(parameters["source"]), names)
    names |= {"DATA": data, "SIZE": 8, "EPOCHS": 1, "TRIALS": 1, "WIDTH": 0.1, "BACKBONE": preset}
    for cell in cells:
        exec("".join(cell["source"]), names)
    assert names["plt"].get_fignums()
    names["plt"].close("all")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_stored_outputs_are_clean_and_from_the_digits(path):
    cells = code_cells(path)
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert cells[0]["source"][0].startswith("DATA = None") and "Cases(1,07" in json.dumps(outputs)
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not any(output["output_type"] == "error" or output.get("name") == "stderr" for output in outputs)
