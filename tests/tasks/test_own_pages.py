"""Questions about the user's own text and HTML, and the ranker that chooses what is read."""

import csv
import dataclasses
import gzip
import html
import json
import re
import shutil
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import experiments
from experiments import UserError
from experiments.readers import blocks
from experiments.runs.folder import Run
from experiments.tasks.nq import own_pages
from experiments.tasks.nq.featurizer import LEFT_UNREAD
from experiments.tasks.qa import windows
from experiments.tasks.qa.questions import ANYWHERE, Question
from experiments.tasks.retrieve.ranker import Ranker

from support import jsonl, run_script, task_for
from toy_models import write_toy_bert

PAGE = """\
<!DOCTYPE html><html><head><title>Lamp</title><style>p { color: red }</style>
<script>document.write("<p>the lamp was made in a script</p>")</script></head>
<body><nav><ul><li>Home<li>Shop</ul></nav><h1>The lamp 😀</h1>\r
<p>The lamp was  made in <b>Har</b>wick by Holt &amp; Sons.<p hidden>Not shown.</p>
<div>Loose text, with 1 < 2.<br>And a second line.</div>
<table><tr><th>Size<th>Price<tr><td>Small<td>&euro;20</table>
<ul><li>Red<ul><li>Dark</ul><li>Blue</ul><![if !vml]><img src="http://127.0.0.1:1/a.png"><![endif]>
</body></html>"""
TEXTS = [
    "The lamp was made in Harwick by Holt & Sons.",
    "Loose text, with 1 < 2.\nAnd a second line.",
    "Size\tPrice\nSmall\t€20",
    "Red\nDark\nBlue",
]
PLACES = ["Harwick", "Lisbon", "Oslo", "Quito", "Perth", "Turin"]


def seen(source):
    return " ".join(html.unescape(re.sub(r"<[^ <>][^<>]*>", "", source)).split())


def page_for(context, answers=None, is_html=True):
    return own_pages.page_of(
        own_pages.OwnQuestion(0, Question("0", "q", context, answers, "here", None, is_html))
    )


def test_a_page_is_split_into_what_a_reader_sees():
    found = blocks.of_html(PAGE)
    assert [each.text for each in found] == TEXTS
    assert [each.tag for each in found] == ["P", "P", "Table", "Ul"]
    start, end = found[0].in_source(TEXTS[0].index("Harwick"), TEXTS[0].index(" Sons"))
    assert PAGE[start:end] == "Har</b>wick by Holt &amp;"


def test_a_table_that_lays_out_the_page_is_looked_into():
    page = "<table><tr><td><h1>Title</h1><p>One.</p><table><tr><td>Two.</table></table>"
    assert [(each.tag, each.text) for each in blocks.of_html(page)] == [("P", "One."), ("Table", "Two.")]


PARTS = [
    "<p>",
    "</p>",
    "<b>",
    "</b>",
    "<li>",
    "<td>",
    "<table>",
    "</div>",
    "<br>",
    " ",
    "\r\n",
    "é",
    "😀",
    "ab",
    "&lt;",
    "&#233;",
    *("<font>", "</font>", "<svg>", "<tr>", "</table>", "<ul>", "<pre>", "<!-- note -->", " "),
]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(PARTS), max_size=25).map("".join))
def test_every_word_leads_back_to_its_source(source):
    page = page_for(source)
    for block, words in zip(*page.source, strict=True):
        for span in words:
            start, end = block.in_source(*span)
            assert block.start <= start < end <= block.end
            assert seen(source[start:end]) == block.text[slice(*span)]


def test_the_splitter_finds_the_candidates_of_real_pages(data):
    for line in gzip.decompress((data / "nq/nq-dev-10.jsonl.gz").read_bytes()).splitlines():
        record = json.loads(line)
        source = record["document_html"]
        ours = {source[each.start : each.end].encode() for each in blocks.of_html(source)}
        for each in filter(lambda each: each["top_level"], record["long_answer_candidates"]):
            assert source.encode()[each["start_byte"] : each["end_byte"]] in ours


@pytest.mark.parametrize(
    ("page", "texts"),
    [
        ("<nav><ul><li>Home</div></span></nav><p>One.</p>", ["One."]),
        ("<h3>Title</h2><p>One.</p>", ["One."]),
        ("<p>O</div>ne.</x y><p>Two.", ["One.", "Two."]),
        ("<font size=2>" * 900 + "<p>One.", ["One."]),
        ("".join(f"<p><font id={number}>One." for number in range(900)), ["One."] * 900),
        ("<svg><path d=''><p>One.</p>", ["One."]),
        ("<p>" + "<ruby>a<rt>b</ruby>" * 500 + "<p>One.", ["\n".join("ab" * 500), "One."]),
        ("<p><ruby>" + "a<rt>b" * 500 + "<p>One.", ["a\n" + "\n".join(["ba"] * 499 + ["b"]), "One."]),
        ("<details><summary></summary><p>One.</p></details>", ["One."]),
        ("<script src='a.js'/><p>One.</p>", ["One."]),
        ("<table><tr><td>One.</td></tr><b>Two.</b></table>", ["One.\nTwo."]),
        ("\ufeff<?xml version='1.0'?><p>One.</p><!-- never closed <p>Gone", ["One."]),
        ("<h1>Title<p>One.</p>Two.", ["One.", "Two."]),
        ("<h2>Title</b><div>One.</div><h2><div>Next</div> title</h2>Two.", ["One.", "Two."]),
        ("<html><body class='article toc' style='display: none'><p>One.", ["One."]),
    ],
    ids=range(15),
)
def test_faulty_markup_loses_no_text(page, texts):
    split = blocks.of_html(page)
    assert [block.text for block in split] == texts
    start, end = split[-1].in_source(0, 3)
    assert page[start:end] == texts[-1][:3]


@pytest.mark.parametrize(
    ("before", "attributes", "is_read"),
    [
        ("<b aria-controls='x answer'></b><hr>", "id=answer hidden", True),
        ("<a href='#answer'></a><hr>", "id=answer style='display: none'", True),
        ("<a data-bs-target='#answer'></a><hr>", "id=answer hidden", True),
        ("<h3><button>How long?</button></h3>\n", "style='display:none'", True),
        ("<h3 onclick='toggle(this)'>How long?</h3>", "hidden", True),
        ("<B ARIA-CONTROLS = 'radix-:r1:'></B><hr>", "id=radix-:r1: hidden", True),
        ("<a href='#faq.1'></a><hr>", "id=faq.1 hidden", True),
        ("<a href=\"javascript:show('answer')\"></a><hr>", "id=answer hidden", True),
        ("<h3><a href='#'>How long?</a></h3>", "hidden", True),
        ("<h3 role=button>How long?</h3>", "hidden", True),
        ("<dt></dt>", "hidden", True),
        ("<div class=accordion><div><h3>How long?</h3>", "hidden", True),
        ("", "hidden=until-found", True),
        ("", "role=tabpanel hidden", True),
        ("<a href='#other'></a>", "id=answer hidden", False),
        ("<a href='answer.html'></a>", "id=answer style='DISPLAY: NONE'", False),
        ("<button>Menu</button>", "class=nav hidden", False),
    ],
)
def test_a_hidden_panel_is_read_if_a_click_opens_it(before, attributes, is_read):
    page = f"{before}<div {attributes}><p>Two years.</p></div>"
    assert [page[block.start : block.end] for block in blocks.of_html(page)] == [
        "<p>Two years.</p>"
    ] * is_read


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ("x" * 5_000_001, "limit of 5,000,000"),
        ("<div>" * 500_000, "nested deeper"),
        ("a/manual.html", "its address"),
    ],
    ids=["large", "deep", "path"],
)
def test_a_page_past_a_limit_is_refused_quickly(page, message):
    started = time.process_time()
    with pytest.raises(UserError, match=f"here: .*{message}"):
        page_for(page)
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    "rest",
    [
        "<a " * 100_000,
        "<script " * 100_000,
        "<span>" * 4000 + "</title>" * 10_000,
        " < " * 50_000,
        f"<a {'href' * 50_000}{' ' * 50_000}",
    ],
    ids=["endless", "endless script", "stray and deep", "no tags", "endless attribute"],
)
def test_odd_markup_takes_no_quadratic_time(rest):
    started = time.process_time()
    assert [block.text for block in blocks.of_html("<p>Text.</p>" + rest)] == ["Text."]
    assert time.process_time() - started < 3


@pytest.mark.parametrize(
    ("answer", "start", "candidate", "words"),
    [
        ("lamp", ANYWHERE, 0, "lamp"),
        ("Holt & Sons", PAGE.index("Holt"), 0, "Holt & Sons"),
        ("2", PAGE.index("20<"), 2, "€20"),
        ("made in a script", ANYWHERE, None, ""),
        ("Harwick", 5, None, ""),
    ],
)
def test_answers_are_found_in_what_a_reader_sees(answer, start, candidate, words):
    page = page_for(PAGE, [(answer, start)])
    [gold] = page.annotations
    starts = [each["start_token"] for each in page.candidates]
    assert gold["long_answer"]["start_token"] == (
        len(page.tokens) if candidate is None else starts[candidate]
    )
    [short] = gold["short_answers"]
    assert " ".join(page.tokens[short["start_token"] : short["end_token"]]) == words


def pointing_outputs(encoded):
    """The outputs of a model that is sure of each window's targets."""
    sizes = {"start": 512, "end": 512, "type": 5}
    return [
        windows.from_logits(
            {
                f"{head}_logits": 10.0 * (np.arange(size) == target)
                for (head, size), target in zip(sizes.items(), feature["targets"], strict=True)
            },
            feature,
        )
        for feature in encoded.features
    ]


def test_an_answer_says_which_occurrence_in_its_paragraph_it_is(toy):
    source = "<p>😀 Not <i>Oslo</i> &amp; Co, but made in <b>Os</b>lo.</p>"
    fitted = task_for(*toy, "task=nq").load(None)
    encoded = fitted.featurizer.of_page(page_for(source, [("Oslo", source.index("Os<"))]), is_train=False)
    answer = fitted.scorer.decode(encoded.metadata, pointing_outputs(encoded))
    text, start, end = (answer[key] for key in ("long_answer_text", "start_in_long", "end_in_long"))
    assert (text[:start], text[start:end]) == ("😀 Not Oslo & Co, but made in ", "Oslo")


def long_manual(paragraphs):
    return "<p>It has a long cable.</p>" * (paragraphs - 1) + "<p>It was made in Oslo.</p>"


@pytest.mark.parametrize(("limit", "unread"), [("null", None), (48, 13), (61, None)])
def test_a_page_is_read_to_its_end_unless_the_user_sets_a_limit(toy, limit, unread):
    fitted = task_for(*toy, "task=nq", f"task.max_contexts={limit}").load(None)
    encoded = fitted.featurizer.of_page(page_for(long_manual(60), [("Oslo", ANYWHERE)]), is_train=False)
    answer = fitted.scorer.decode(encoded.metadata, pointing_outputs(encoded))
    assert (answer["short_answer_text"], answer.get("unread_candidates")) == (
        "" if unread else "Oslo",
        unread,
    )
    assert (LEFT_UNREAD in encoded.warnings) == bool(unread)
    [row] = csv.DictReader(
        fitted.scorer.file_formats("test", {}, False)["test.csv"].text([answer]).split("\n")
    )
    assert row.get("unread_candidates", "") == str(unread or "")


def test_the_records_of_natural_questions_keep_bert_joints_limit(toy):
    page = dataclasses.replace(page_for(long_manual(60)), source=None, row=None)
    encoded = task_for(*toy, "task=nq").load(None).featurizer.of_page(page, is_train=False)
    assert (len(encoded.metadata["candidates"]), encoded.metadata["unread"]) == (47, 13)


def test_training_keeps_every_short_page_without_an_answer_and_a_few_windows_of_a_long_one(toy):
    def windows_kept(paragraphs, *overrides):
        featurizer = task_for(*toy, "task=nq", "task.max_length=32", *overrides).load(None).featurizer
        pages = (dataclasses.replace(page_for(long_manual(paragraphs), []), id=row) for row in range(50))
        return [len(featurizer.of_page(page, is_train=True).features) for page in pages]

    assert windows_kept(1) == [1] * 50
    assert 3 < np.mean(windows_kept(100)) < 5
    assert sum(windows_kept(1, "task.include_unknowns=0.02")) < 5


def write_questions(path):
    rows = []
    for number, place in enumerate(PLACES * 4):
        lines = ["The price is low.", "We like the color.", "It has a long cable."]
        lines.insert(number % 4, f"It was made in {place}, by hand.")
        is_html = number % 3 == 0
        page = "".join(f"<p>{line}</p>" for line in lines) if is_html else "\r\n".join(lines)
        rows.append(
            [f"q{number}", "where was it made", "" if is_html else page, page if is_html else "", place]
        )
    rows += [[f"n{number}", "where was it made", "The price is low.", "", ""] for number in range(4)]
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([["id", "question", "context", "page", "answer"], *rows])
    return path


@pytest.fixture(scope="module")
def trained(toy, tmp_path_factory):
    """Its ranker has random weights, and is gone once the run has finished."""
    folder = tmp_path_factory.mktemp("own")
    scorer = write_toy_bert(folder / "ranker", head=["LABEL_0"])
    table = write_questions(folder / "questions.csv")
    settings = (
        f"task=nq data.train={table} data.eval={table} output_dir={folder} task.ranker={scorer} "
        "task.top_candidates=3 task.include_unknowns=1 trainer.steps=120 trainer.eval_every=120 "
        "optimizer.lr=1e-2 model.dropout=0 task.max_length=64"
    )
    result = experiments.run(*toy, *settings.split())
    shutil.rmtree(scorer)
    return result, table


def test_answers_point_into_the_page_as_it_was_given(trained, tmp_path):
    result, table = trained
    files = f"run={result.run}", f"data.test={table}", f"output={tmp_path}"
    experiments.run("mode=predict", *files, "task.top_candidates=4")
    with open(table, newline="") as file:
        rows = list(csv.DictReader(file))
    for row, answer in zip(rows, jsonl(tmp_path / "test.jsonl"), strict=True):
        assert (answer["id"], answer["has_answer"]) == (row["id"], bool(row["answer"]))
        assert answer["short_answer_text"] == row["answer"] and 0.5 < answer["confidence"] <= 1
        if source := row["answer"] and (row["page"] or row["context"]):
            assert source[answer["start"] : answer["end"]] == row["answer"]
            long = source[answer["long_start"] : answer["long_end"]]
            assert seen(long) == answer["long_answer_text"] == f"It was made in {row['answer']}, by hand."
    with open(tmp_path / "test.csv", newline="", encoding="utf-8-sig") as file:
        assert [each["short_answer_text"] for each in csv.DictReader(file)] == [row["answer"] for row in rows]


def test_the_run_says_how_often_the_gold_was_read(trained):
    result, table = trained
    stored = Ranker.of("task.ranker", Run(result.run).config().task.ranker, Run(result.run))
    kept = []
    with open(table, newline="") as file:
        for row in filter(lambda row: row["answer"], csv.DictReader(file)):
            lines = (
                seen(row["page"].replace("</p>", "|")).split("|")[:4]
                if row["page"]
                else row["context"].splitlines()
            )
            scores = stored.scores(row["question"], [line.split() for line in lines])
            kept.append(row["answer"] not in lines[np.argmin(scores)])
    assert result.eval["ranker-recall"] == np.mean(kept)
    assert f"{sum(kept)} of the 24 pages" in result.details["remarks"]["eval"]["ranker"]
    scored = experiments.run(
        "mode=score", f"run={result.run}", f"predictions={result.run}/predictions/eval.json"
    )
    assert scored.eval["mean-best-threshold-f1"] == result.eval["mean-best-threshold-f1"]


def test_a_page_without_text_has_no_answer(trained):
    inputs = [("where", ""), ("", "<html><h1>Title</h1>"), ("where", "\u200b")]
    answers = experiments.load(trained[0].run).predict(inputs)
    assert [(answer["has_answer"], answer["best_guess"]) for answer in answers] == [(False, "")] * 3


@pytest.mark.heavy
def test_an_export_ranks_and_reads_without_tensorflow(trained, tmp_path):
    [folder] = experiments.run("mode=export", f"run={trained[0].run}", "export_format=onnx").details[
        "folders"
    ]
    script = (
        "import sys, experiments; [answer] = experiments.load(sys.argv[1]).predict([('where was it "
        "made', sys.argv[2])]);"
        "print(answer['short_answer_text'], 'tensorflow' in sys.modules)"
    )
    page = "<html><p>The price is low.<p>It was made in Oslo, by hand."
    assert run_script(script, folder, page, cwd=tmp_path).stdout.strip() == "Oslo False"


@pytest.mark.parametrize("head", ["cls", "mean"])
@pytest.mark.heavy
def test_our_own_run_ranks_by_its_own_probabilities(head, run, tmp_path):
    (tmp_path / "pairs.csv").write_text("q,a,label\n" + "where,in oslo,relevant\nwhere,red,unrelated\n" * 4)
    result = run(
        f"task=classify data.train={tmp_path}/pairs.csv task.text=q task.text_pair=a task.head={head} "
        "data.holdout=0 trainer.steps=3 optimizer.lr=1e-2 tuning=lora"
    )
    texts = ["made in oslo by hand", "red"]
    answers = experiments.load(result.run).predict([("where", text) for text in texts])
    odds = [each["probabilities"]["relevant"] / each["probabilities"]["unrelated"] for each in answers]
    ours = Ranker.of("task.ranker", result.run).scores("where", [text.split() for text in texts])
    assert ours == pytest.approx(np.log(odds), abs=1e-3)


def test_a_model_without_a_head_is_no_ranker(toy):
    with pytest.raises(UserError, match="has no trained classifier"):
        Ranker.of("task.ranker", toy[0].partition("=")[2])


@pytest.mark.hub("cross-encoder/ms-marco-MiniLM-L6-v2")
def test_the_published_ranker_has_its_published_scores():
    """They are those of its model card."""
    texts = [
        "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
        "Berlin is well known for its museums.",
    ]
    model = Ranker.of("task.ranker", "cross-encoder/ms-marco-MiniLM-L6-v2")
    scores = model.scores("How many people live in Berlin?", [text.split() for text in texts])
    assert scores == pytest.approx([8.607, -4.320], abs=2e-3)
