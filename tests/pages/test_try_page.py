"""The server's page in Chromium. Mostly a function stands in for the model, so that its answers are known."""

import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

import experiments
from experiments import UserError
from experiments.serving.inference_api import DIALECTS
from experiments.serving.server import page_for

from server_client import served, serving
from support import BROWSER_FLAGS

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
        yield browser.new_page()


def ask(page, *texts):
    for box, text in zip(page.get_by_role("textbox").all(), texts, strict=True):
        box.fill(text)
    page.get_by_role("button").click()
    return page.locator("#answer")


def test_a_classifiers_page_waits_shows_all_classes_and_explains_itself(page):
    asked, may_answer = [], threading.Event()

    def predict(inputs):
        [given] = inputs
        asked.append(given)
        assert may_answer.wait(30)
        if given["body"] == "odd":
            raise UserError("Input 0 has something odd.")
        probabilities = {f"class {number}": 1 / 77 for number in range(77)}
        return [{"label": "class 9", "probabilities": probabilities, "truncated": len(given["body"]) > 50}]

    html = page_for("it", {"title": "text", "body": "text"}, DIALECTS["classes"], takes_pages=False)
    with serving(predict, DIALECTS["classes"], html) as (address, _):
        page.goto(address)
        answer = ask(page, "", " \n")
        expect(answer).to_contain_text("Type something under “title”")
        expect(ask(page, "", "short")).to_contain_text("Waiting for the model")
        expect(answer).to_have_attribute("aria-busy", "true")
        may_answer.set()
        expect(page.locator(".bar")).to_have_count(77)
        expect(answer).not_to_contain_text("not read")
        assert asked == [{"title": "", "body": "short"}]
        expect(ask(page, "", "long " * 20)).to_contain_text("longer than the model takes")
        expect(ask(page, "", "odd")).to_have_text("The model cannot take this: it has something odd.")
    expect(ask(page, "", "short")).to_contain_text("Is it still running?")


def test_an_answer_about_html_is_marked_at_its_place_in_the_visible_text(page):
    asked, paragraph = [], "😀 Not in 1871, but in 1871."

    def predict(inputs):
        asked.extend(inputs)
        places = {"start": 40, "end": 44, "start_in_long": 22, "end_in_long": 26, "probability": 0.5}
        return [{"short_answer_text": "1871", "long_answer_text": paragraph, **places}]

    dialect = DIALECTS["question-answering"]
    html = page_for("it", {"question": "question", "context": "context"}, dialect, takes_pages=True)
    contexts = {"<p>😀 Not in <b>1871</b>, but in 1871.": "page", "Write <p> and <b>it</b> ends.": "context"}
    with serving(predict, dialect, html) as (address, _):
        for context, column in contexts.items():
            page.goto(address)
            expect(ask(page, "When?", context).locator("mark")).to_have_text("1871")
            assert asked.pop() == {"question": "When?", column: context}
            assert page.evaluate("document.querySelector('mark').previousSibling.data") == paragraph[:22]


@pytest.mark.heavy
def test_a_real_answer_about_html_has_its_true_place(run, page):
    folder = run("task=nq data=sample trainer.steps=1").run
    html, question = f"<h1>Lamps</h1><p>{'lamp <b>lamp</b> ' * 20}</p>", "which lamp " * 50
    [expected] = experiments.load(folder).predict([{"question": question, "page": html}])
    with served(folder) as (address, _):
        page.goto(address)
        answer = ask(page, question, html)
        expect(answer.locator("mark")).to_have_text(expected["short_answer_text"], timeout=60_000)
    before = page.evaluate("document.querySelector('mark').previousSibling.data")
    assert before.count("lamp") == html[: expected["start"]].count("lamp") > 0
    assert "<b>" not in answer.inner_text() and "The question is longer" in answer.inner_text()


def test_a_searchs_page_lists_passages_as_text(page):
    results = [
        {"document": "<b>a</b>.md", "score": 1 / rank, "title": "Care", "text": f"<i>{rank}"}
        for rank in (1, 2)
    ]
    dialect = DIALECTS["text-retrieval"]
    html = page_for("it", {"question": "question"}, dialect, takes_pages=False)
    with serving(lambda inputs: [{"results": results}], dialect, html) as (address, _):
        page.goto(address)
        items = ask(page, "How?").get_by_role("listitem")
        expect(items).to_have_text(
            ["<i>1<b>a</b>.md: Care: score 1.000", "<i>2<b>a</b>.md: Care: score 0.500"]
        )
