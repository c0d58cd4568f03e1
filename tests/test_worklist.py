import html
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from tfp_uq.errors import InputError
from tfp_uq.report.worklist import check_worklist_folder, most_urgent, write_worklist
from tfp_uq.tasks import Roles, task_for

MARKUP = '"><img src=x onerror=alert(1)></script>{{ 7 * 7 }}'
TASK = task_for((MARKUP, "normal")).with_roles(Roles((1,)))


def predictions(risks, reasons):
    """A risk of NaN is a file that could not be read."""
    risks = np.array(risks)
    return pd.DataFrame(
        {
            "file": [f"{at}.png" for at in range(len(risks))],
            "prediction": np.where(np.isnan(risks), None, np.where(risks > 0.5, MARKUP, "normal")),
            f"p_{MARKUP}": risks,
            "p_normal": 1 - risks,
            "refer": np.array(reasons) != "",
            "refer_reason": reasons,
        }
    )


def few():
    return predictions(
        [0.3, 0.99, 0.8, np.nan, 0.55], ["uncertain", "", "unfamiliar", f"unreadable: {MARKUP}", "uncertain"]
    )


def greys(rows):
    return [None if row == 3 else np.full((8, 8, 3), row % 6 * 50.0) for row in rows]


def names(page):
    return [html.unescape(name) for name in re.findall('class="name">(.*?)<', page.read_text("utf-8"))]


def test_no_diagnosis_comes_first_and_then_the_likeliest_disease_or_the_greatest_doubt():
    assert most_urgent(few(), TASK).index.tolist() == [3, 2, 4, 0]
    assert most_urgent(few(), task_for(TASK.names)).index.tolist() == [3, 4, 0, 2]


def test_a_long_list_is_cut_says_so_and_crowds_out_no_kind_or_slide(tmp_path):
    risks = np.r_[np.full(30, 0.01), np.linspace(0.1, 0.9, 100_000), np.full(1500, np.nan)]
    table = predictions(risks, np.where(np.isnan(risks), "unreadable: is empty", "uncertain"))
    table["slide"] = np.where(table.index < 30, "mild", "severe")
    asked = []
    page = write_worklist(table, asked.extend, tmp_path, TASK, group="slide")
    expected = [*range(100_030, 101_030), *range(100_029, 99_029, -1), *range(20)]
    assert names(page) == [f"{row}.png" for row in expected] and asked == sorted(expected)
    assert "101,530 of 101,530 images" in page.read_text() and "other 99,510 need review" in page.read_text()


def test_units_and_a_policy_that_refers_nothing(tmp_path):
    units = few().rename(columns={"file": "lesion"})
    units.insert(1, "images", 7)
    text = write_worklist(units, greys, tmp_path, TASK, noun="lesion", of_units=True).read_text()
    assert "4 of 5 lesions" in text and text.count("<dt>Pooled from</dt><dd>7<") == 4
    page = write_worklist(few().assign(refer=None, refer_reason=None), greys, tmp_path, TASK)
    assert "0 of 5 images" in page.read_text() and not names(page)


def test_another_page_is_not_replaced(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    for attempt in (lambda: check_worklist_folder(tmp_path), lambda: write_worklist(few(), greys, tmp_path, TASK)):
        with pytest.raises(InputError, match="no record of writing"):
            attempt()
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_works_offline_and_text_stays_text(tmp_path):
    from playwright.sync_api import sync_playwright

    table = few().assign(slide=["all", "all", MARKUP, "all", MARKUP])
    table.loc[2, "file"] = MARKUP
    written = write_worklist(table, greys, tmp_path, TASK, group="slide", warnings=[MARKUP])
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        trouble = []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: trouble.append(happened))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request))
        page.goto(written.as_uri())
        visible = page.locator("#worklist li:visible .name")
        assert visible.all_inner_texts() == ["3.png", MARKUP, "4.png", "0.png"]
        assert page.locator("#worklist li").nth(1).locator("dd").all_inner_texts() == [
            f"{MARKUP} (80%)",
            "80%",
            "unfamiliar",
        ]
        shades = """Promise.all([...document.images].map(async (image) => {
            await image.decode();
            const canvas = new OffscreenCanvas(1, 1).getContext("2d");
            canvas.drawImage(image, 0, 0);
            return canvas.getImageData(0, 0, 1, 1).data[0];
        }))"""
        assert page.evaluate(shades) == [100, 200, 0]
        page.select_option("[data-filter=kind]", "uncertain")
        assert visible.all_inner_texts() == ["4.png", "0.png"]
        page.select_option("[data-filter=group]", MARKUP)
        assert visible.all_inner_texts() == ["4.png"]
        assert page.locator("script").count() == 1 and not trouble
