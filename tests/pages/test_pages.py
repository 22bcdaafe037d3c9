"""Every page in Chromium: at two widths, light and dark, by keyboard, and under axe-core."""

import csv
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

import experiments
from experiments import compare
from experiments.pages import page as pages

from server_client import served
from support import BROWSER_FLAGS

pytestmark = pytest.mark.browser
SCRIPT = "<script>document.title='run'</script>"
LABELS = [SCRIPT, "שירות לקוחות", "plain"]
ODD_TEXTS = ["هذا الطرد متأخر جدا (رقم 12)!", "long " * 4000 + "needle", "x" * 20_000, "two\nlines", SCRIPT]
LONG_NAME = "تذاكر_الدعم_" + "of_the_whole_year_" * 4

# A phone shows every cell. A wider window may scroll a table, if it says so.
NO_COLUMN_IS_LOST = """[...document.querySelectorAll(".scroll:has(table)")].every(box =>
  box.scrollWidth <= box.clientWidth || (innerWidth > 375 && box.previousElementSibling.checkVisibility())
)"""
LEFT_EDGE = """(element, word) => {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
  while (texts.nextNode() && !texts.currentNode.data.includes(word));
  const start = texts.currentNode.data.indexOf(word);
  range.setStart(texts.currentNode, start);
  range.setEnd(texts.currentNode, start + word.length);
  return range.getBoundingClientRect().left;
}"""


@pytest.fixture(scope="module")
def hostile(toy, tmp_path_factory):
    """Runs of two rates and two seeds, on labels that cannot be learnt and texts that are hard to lay out."""
    folder = tmp_path_factory.mktemp("pages")
    with open(folder / "t.csv", "w", newline="") as file:
        rows = [(f"T-{n}", f"{ODD_TEXTS[n % 5]} {n}", LABELS[n % 3]) for n in range(60)]
        csv.writer(file).writerows([("id", "text", "label"), *rows])
    common = (
        f"task=classify data.train={folder}/t.csv data.holdout=0.5 output_dir={folder}/runs trainer.steps=2"
    )
    for job in ("optimizer.lr=1e-5 seed=1", "optimizer.lr=1e-5 seed=2", "optimizer.lr=0.1 seed=1"):
        result = experiments.run(*toy, *common.split(), "task.max_length=16", *job.split())
    shutil.copy(folder / "t.csv", folder / f"{LONG_NAME}.csv")
    other = f"data.eval={folder}/{LONG_NAME}.csv task.max_length=16 output_dir={folder}/tagged"
    tagged = [
        experiments.run(*toy, *common.split(), *other.split(), f"tag={tag}", f"seed={seed}").run
        for seed, tag in enumerate([LONG_NAME, "ניסוי"])
    ]
    experiments.run("mode=report", f"run={result.run}", f"output={folder}/report.html")
    commands = {
        "comparison": [f"{folder}/runs"],
        "names": [f"{folder}/runs", f"{folder}/tagged"],
        "table": [f"{folder}/runs", f"{folder}/tagged", "--table"],
        "changes": [*tagged, "--on", f"{folder}/t.csv"],
        "edited": [f"{folder}/tagged"],
    }
    for name, arguments in commands.items():
        if name == "edited":
            (folder / f"{LONG_NAME}.csv").write_text("id,text,label\nT-0,new,plain\n")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", ["compare", *arguments, "--html", f"{folder}/{name}.html"])
            compare.main()
    return folder


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
        yield browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()


def check_every_look(page, name):
    """Set SCREENSHOTS to a folder to see them."""
    for width in (375, 1440):
        for scheme in ("light", "dark"):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            page.wait_for_function(NO_COLUMN_IS_LOST)
            if folder := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{name}-{width}-{scheme}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate(
                "[...document.querySelectorAll('.cases')].every(e => e.scrollWidth <= innerWidth)"
            )
            paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
            assert (paper == "rgb(255, 255, 255)") == (scheme == "light")
            found = Axe().run(page).response["violations"]
            assert not [
                (each["id"], each["nodes"][0]["html"][:200])
                for each in found
                if each["impact"] in ("serious", "critical")
            ]
    assert page.title() != "run"


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["report", "names", "table", "changes"])
def test_a_page_looks_right_and_needs_no_network(name, hostile, page):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url.partition(":")[0]))
    page.goto(f"file://{hostile}/{name}.html")
    check_every_look(page, name)
    assert set(fetched) <= {"file", "data"}


@pytest.mark.heavy
def test_the_comparison_leads_with_its_answer_and_a_command_that_works(hostile, page):
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto(f"file://{hostile}/comparison.html")
    lead = page.locator(".lead")
    box = lead.bounding_box()
    assert box["y"] + box["height"] < 667
    # Neither rate has learnt anything.
    assert "the best is optimizer.lr=1e-05, tied with optimizer.lr=0.1." in lead.inner_text()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(lead.get_by_role("button")).to_have_text("Copied")
    copied = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert copied[:3] == ["python", "-m", "experiments"] and experiments.run(*copied[3:]).details["files"]


@pytest.mark.heavy
def test_wrong_rows_lead_to_the_file_and_are_filtered_by_keyboard(hostile, page):
    page.goto(f"file://{hostile}/report.html")
    wrong = page.locator("section", has=page.get_by_role("heading", name="Wrong rows"))
    lines = Path(hostile, "t.csv").read_text().split("\n")
    for case in wrong.locator("li").all():
        *_, place, own_id = case.locator(".fact > bdi").all_inner_texts()
        number = int(own_id.removeprefix("T-"))
        line = next(index for index, text in enumerate(lines, 1) if text.startswith(f"{own_id},"))
        assert place == f"t.csv, line {line}" + f" (row {number + 2} in a spreadsheet)" * (line != number + 2)
    total = wrong.locator("li").count()
    wrong.get_by_role("searchbox").focus()
    for _ in ("gold class", "confused pair"):
        page.keyboard.press("Tab")
        page.keyboard.press("ArrowDown")
        chosen = page.evaluate("document.activeElement.value").split(" → ")
        shown = [
            case.locator(".fact > bdi").all_inner_texts()[: len(chosen)]
            for case in wrong.locator("li:visible").all()
        ]
        assert 0 < len(shown) < total and all(each == chosen for each in shown)
        page.keyboard.press("ArrowUp")
    wrong.get_by_role("searchbox").fill(f"{own_id} t.csv")
    assert 0 < wrong.locator("li:visible").count() < total


@pytest.mark.heavy
def test_the_search_sees_whole_texts_and_none_of_our_captions_and_outlasts_back(hostile, page):
    page.goto(f"file://{hostile}/report.html")
    wrong = page.locator("section", has=page.get_by_role("heading", name="Wrong rows"))
    with open(hostile / "errors.csv", newline="") as file:
        errors = list(csv.DictReader(file))
    assert "needle" not in wrong.inner_text()
    place = wrong.locator(".place").first.inner_text().partition(", ")[2].partition(" (")[0]
    counts = {
        word: sum(word in row["text"] for row in errors)
        for word in ("gold", "predicted", "confidence", "spreadsheet", "line", "needle")
    }
    assert 0 < counts["needle"] < len(errors) > counts["line"]
    wrong.get_by_role("searchbox").fill(f"t.csv, {place}")
    expect(wrong.locator("li:visible")).to_have_count(1)
    for query, count in counts.items():
        wrong.get_by_role("searchbox").fill(query)
        expect(wrong.locator("li:visible")).to_have_count(count)
    assert "needle" in wrong.inner_text()
    page.goto(f"file://{hostile}/table.html")
    page.go_back()
    expect(wrong.get_by_role("searchbox")).to_have_value("needle")
    expect(wrong.locator("li:visible")).to_have_count(counts["needle"])
    wrong.get_by_role("searchbox").fill("")
    wrong.locator("li", has_text="needle").first.get_by_role("button").click()
    assert wrong.inner_text().count("needle") == 1


@pytest.mark.heavy
def test_two_models_rows_have_their_file_and_line(hostile, page):
    page.goto(f"file://{hostile}/changes.html")
    lines = Path(hostile, "t.csv").read_text().split("\n")
    origins = [case.locator(".fact > bdi").all_inner_texts()[-2:] for case in page.locator("li").all()]
    assert origins
    for place, name in origins:
        assert lines[int(re.match(r"t\.csv, line (\d+)", place)[1]) - 1].startswith(f"{name},")


@pytest.mark.heavy
def test_tables_are_named_by_their_files_and_an_edited_file_gets_a_notice(hostile, page):
    page.goto(f"file://{hostile}/names.html")
    headings = page.get_by_role("heading", name="macro_f1 on eval").all_inner_texts()
    assert sorted(headings) == [f"classify ({name}.csv): macro_f1 on eval" for name in ("t", LONG_NAME)]
    notice = page.get_by_text("no longer as the runs read them")
    expect(notice).to_have_count(0)
    page.goto(f"file://{hostile}/edited.html")
    expect(notice).to_be_visible()


def test_right_to_left_names_keep_their_order_in_our_sentences(page):
    names = ["אחת שתיים", "ثلاثة", "ארבע"]
    page.set_content(pages.render("", [f"{names[0]} → {names[1]} (12); {names[2]}."], []))
    lefts = [
        page.locator(".lead").evaluate(LEFT_EDGE, word)
        for word in ("שתיים", "אחת", "→", names[1], "12", names[2])
    ]
    assert lefts == sorted(lefts)


def ask(page, address, *texts):
    page.goto(address)
    for text in texts:
        page.keyboard.press("Tab")
        page.keyboard.insert_text(text)
    page.get_by_role("button").focus()
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).not_to_contain_text("Nothing has been asked", timeout=60_000)


@pytest.mark.heavy
def test_the_servers_page_shows_classes_as_bars(hostile, page):
    folder = next(Path(hostile, "runs/classify").iterdir())
    [expected] = experiments.load(folder).predict([SCRIPT])
    with served(folder) as (address, _):
        ask(page, address, SCRIPT)
    bars = [each.split("\n") for each in page.locator(".bar").all_inner_texts()]
    assert {name: share for name, *_, share in bars} == {
        name: f"{own:.1%}" for name, own in expected["probabilities"].items()
    }
    check_every_look(page, "classes")


@pytest.mark.heavy
@pytest.mark.parametrize("task", ["ner", "nq"])
def test_the_servers_page_marks_spans_in_the_text(task, run, page, tmp_path):
    text = f"😀 Mira Holt flew to Lisbon {SCRIPT} {'x' * 300} {ODD_TEXTS[0]}"
    texts = [text] if task == "ner" else ["who flew", text]
    # Every validation row has an answer, so the threshold does not decline this question.
    (rows := tmp_path / "rows.csv").write_text(f"question,context,answer\nwho flew,{text[:27]},Mira Holt\n")
    data = "data=sample" if task == "ner" else f"data.train={rows} data.eval={rows}"
    folder = run(f"task={task} {data} trainer.steps=1").run
    [expected] = experiments.load(folder).predict([texts])
    with served(folder) as (address, _):
        ask(page, address, *texts)
    marked = page.evaluate("[...document.querySelectorAll('mark')].map(mark => mark.firstChild.data)")
    assert marked and marked == [
        text[each["start"] : each["end"]] for each in expected.get("entities", [expected])
    ]
    check_every_look(page, task)
