"""The review page in a browser."""

import base64
import shutil
import time

import pytest

import tfp_uq as uq
from tests.served import STORED, made_up, serving

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
MARKUP = "<img src=x onerror=alert(1)>"
DROP = """files => {
  const dataTransfer = new DataTransfer();
  const bytes = (b64) => Uint8Array.from(atob(b64), (letter) => letter.charCodeAt(0));
  for (const { b64, file } of files) dataTransfer.items.add(new File([bytes(b64)], file));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, request):
    page, trouble = browser.new_page(viewport={"width": getattr(request, "param", 1280), "height": 900}), []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda happened: trouble.append(happened))
    page.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or trouble.append(sent))
    yield page
    page.close()
    assert not trouble


def shows(page, selector, text):
    from playwright.sync_api import expect

    expect(page.locator(selector)).to_contain_text(text, timeout=60_000)


def press(page, key):
    """And wait for the next case."""
    with page.expect_response(lambda reply: reply.url.endswith(("verdict", "undo"))):
        page.keyboard.press(key)
    page.wait_for_selector("#case:not([aria-busy=true])")


@pytest.mark.parametrize("page", [1280, pytest.param(768, marks=pytest.mark.slow)], indirect=True)
def test_images_are_dropped_judged_by_key_and_there_after_a_restart(page, tmp_path):
    study, files = uq.Study.load(STORED / "plain"), [one | {"file": f"{MARKUP}{one['file']}"} for one in made_up(4)[0]]
    with serving(study, tmp_path, audit=1) as client:
        page.goto(client.url)
        shows(page, "#empty", "No case is waiting")
        page.evaluate(DROP, files)
        shows(page, "#name", MARKUP)
        assert "%" not in page.inner_text("#review") and "audit" not in page.inner_text("#review")
        page.keyboard.press("1")
        shows(page, "#message", "Type your name")
        page.keyboard.type("R. 1x\nzn" + MARKUP + "\n")
        assert page.locator("#pictures .zoomed").count() == 1
        for key in "2u1x":
            press(page, key)
            if key == "2":
                shows(page, "#revealed", "VerdicttumourByR. 1x")
                shows(page, "#revealed", f"Note{MARKUP}Model: likely class")
                page.wait_for_selector("#revealed img[alt^=Heat]")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert client.next("b") and not client.next("c")
        page.clock.set_fixed_time(time.time() + 3600)
        shows(page, "#empty", "Press a key")
        assert client.next("c")
        page.goto("about:blank")
    with serving(study, tmp_path) as client:
        page.goto(f"{client.url}/#decided")
        shows(page, "#judged", "Cannot be judged")
        shows(page, "#judged", "Verdictnormal")
        page.click("text=Status")
        shows(page, "#tiles", "Waiting for a doctor2")
        assert sorted(client.table().label) == ["", "", "", "normal"]


@pytest.mark.slow
def test_findings_are_ticked_and_a_unit_is_added_with_its_columns(page, tmp_path):
    files = [
        {"name": f"{at}.png", "mimeType": "", "buffer": base64.b64decode(one["b64"])}
        for at, one in enumerate(made_up(2)[0])
    ]
    with serving(uq.Study.load(STORED / "findings"), tmp_path / "a", audit=1) as client:
        page.goto(client.url)
        page.fill("#reviewer", "R")
        page.set_input_files("#files", files)
        shows(page, "#name", ".png")
        page.keyboard.type("\n1232")
        press(page, "Enter")
        press(page, "Enter")
        assert sorted(client.table().label) == ["No Finding", "red|blue"]
    with serving(uq.Study.load(STORED / "per"), tmp_path / "b", audit=1) as client:
        page.goto(client.url)
        shows(page, "#empty", "No case is waiting")
        page.set_input_files("#files", files)
        page.fill("[name=lesion]", "L1")
        page.keyboard.press("Enter")
        shows(page, "#name", "L1")
        assert page.locator("#pictures img").count() == 2 and client.table().images.tolist() == ["2"]
