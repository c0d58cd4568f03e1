import re
import runpy
import shlex
import sys

import pytest

from tests.helpers import ROOT, read_csv, write_patients
from tfp_uq.cli.parser import make_parser

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*MANUAL, *sorted(ROOT.glob("*.md")), ROOT / "benchmarks/README.md", ROOT / "saved_models/idc/MODEL_CARD.md"]
TUTORIAL = ROOT / "docs" / "tutorial.md"


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_patients(tmp_path / "images", patients=10, each=4)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_examples_run_commands_parse_and_links_lead_somewhere(page, workplace):
    text = page.read_text("utf-8")
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL) * (page != TUTORIAL):
        exec(example, {})
    for command in re.findall(r"^    tfp-uq (.*)", text, re.MULTILINE):
        assert make_parser().parse_args(shlex.split(command, comments=True)).command
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    for target in re.findall(r"\]\(([^)#:]+)[)#]", prose):
        assert (page.parent / target).exists(), target


def test_the_tutorial_can_be_followed_from_top_to_bottom(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    for example, command in re.findall(
        r"```python\n(.*?)```|^    tfp-uq ([^\n]*)", TUTORIAL.read_text("utf-8"), re.S | re.M
    ):
        exec(example, {})
        if command:
            status, printed = cli(*shlex.split(command), *["--epochs", 3, "--folds", 1] * command.startswith("train"))
            assert status == 0, printed
    assert read_csv("decisions.csv").set_index("file").refer_reason["new/noise.png"] == "unfamiliar"


def test_the_manual_stays_short():
    written = (page.read_text("utf-8") for page in MANUAL if page.name not in ("api.md", "commands.md"))
    assert sum(len(text.split()) for text in written) <= 12_000


def test_each_commands_help_ends_with_its_details(capsys):
    details = sorted((ROOT / "tfp_uq" / "cli" / "details").glob("*.txt"))
    assert details
    for path in details:
        with pytest.raises(SystemExit, match="0"):
            make_parser().parse_args([path.stem, "--help"])
        assert capsys.readouterr().out.endswith(path.read_text("utf-8"))


def test_the_reference_is_that_of_the_source():
    for name, text in runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, "Run docs/make_reference.py"
        assert sys.prefix not in text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bayesian_cnn", "bucan"])
def test_each_papers_search_runs(name, workplace, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, "images", "--size", "8", "--trials", "1", "--epochs", "1"])
    tuner = runpy.run_path(str(ROOT / "tuners" / f"{name}.py"))["tuner"]
    assert tuner.oracle.get_best_trials()[0].status == "COMPLETED"
