"""A text with offsets is never altered, however its file was saved and however its offsets count."""

import csv
import json
import unicodedata

import pandas
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from experiments import UserError
from experiments.tasks.ner import tags

from support import examples_of, task_for

WORDS = ["Anna", "Köln", "Zoe\u0308", "東", "😀", "a", '"', ",", "=", "x" * 30]
GAPS = [" ", "  ", "\n", "\r\n", "\r", "\t", "\u00a0", " \r\n\r\n "]


def save(path, rows, encoding="utf-8"):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=1))
    else:
        flat = [
            {key: own if isinstance(own, str) else json.dumps(own) for key, own in row.items()}
            for row in rows
        ]
        if path.suffix == ".parquet":
            pandas.DataFrame(flat).to_parquet(path)
            return
        with open(path, "w", newline="", encoding=encoding) as file:
            writer = csv.DictWriter(file, flat[0], delimiter="," if path.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(flat)


def read(toy, name, path, *more):
    return examples_of(task_for(*toy, f"task={name}", f"data.train={path}", "data.holdout=0", *more))


def entities_in(document):
    spans = [
        (document.offsets[first][0], document.offsets[after - 1][1])
        for _, first, after in tags.chunks(document.tags)
    ]
    return [document.text[start:end] for start, end in spans]


@settings(derandomize=True, max_examples=12, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(st.sampled_from(GAPS), st.sampled_from(WORDS), st.booleans()), min_size=1, max_size=12)
)
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json", ".parquet"])
@pytest.mark.heavy
def test_any_text_and_its_spans_are_the_same_after_reading(toy, tmp_path, suffix, pieces):
    text, spans = "", []
    for gap, word, is_marked in pieces:
        text += gap + word
        spans += [[len(text) - len(word), len(text), "X"]] * is_marked
    path, quoted = tmp_path / f"t{suffix}", "data.quoted=true"
    save(path, [{"text": text + " ", "label": spans}])
    [document] = read(toy, "ner", path, quoted)
    assert (document.text, entities_in(document)) == (
        text + " ",
        [text[start:end] for start, end, _ in spans],
    )
    answers = {
        "text": [text[start:end] for start, end, _ in spans],
        "answer_start": [each[0] for each in spans],
    }
    save(path, [{"question": "Who?", "context": text, "answers": answers}])
    [question] = read(toy, "squad", path, quoted)
    assert (question.context, question.answers) == (text, list(zip(*answers.values(), strict=True)))


MEMO = "Grüße 😀😀😀\nan Zoë und Hélène\n\nWir treffen {} morgen früh in Münster."
NAMES = ["Renée Holt", "Bo", "Mirabelle"]
SAVINGS = {
    "as it was": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "NFD": lambda text: unicodedata.normalize("NFD", text),
}
COUNTS = {
    "code points": len,
    "UTF-16": lambda text: len(text.encode("utf-16-le")) // 2,
    "bytes": lambda text: len(text.encode()),
    "with CRLF": lambda text: len(text.replace("\n", "\r\n")),
}


@pytest.mark.parametrize(
    ("saving", "count"),
    [(saving, "code points") for saving in SAVINGS]
    + [("CRLF", "UTF-16"), *(("as it was", count) for count in list(COUNTS)[1:])],
)
@pytest.mark.parametrize(
    ("name", "encoding"), [("t.jsonl", "utf-8"), ("t.csv", "utf-8-sig"), ("t.csv", "utf-16")]
)
@pytest.mark.heavy
def test_a_file_that_was_saved_again_gives_the_same_entities_and_answers(
    toy, tmp_path, saving, count, name, encoding
):
    def span(text, word):
        start = text.index(word)
        return [COUNTS[count](text[:start]), COUNTS[count](text[: start + len(word)]), "X"]

    texts, saved, path = list(map(MEMO.format, NAMES)), SAVINGS[saving], tmp_path / name
    rows = [
        {"text": saved(text), "label": [span(text, who), span(text, "Münster")]}
        for text, who in zip(texts, NAMES, strict=True)
    ]
    save(path, rows, encoding)
    found = read(toy, "ner", path, f"data.encoding={encoding}")
    assert list(map(entities_in, found)) == [[saved(who), saved("Münster")] for who in NAMES]
    rows = [
        {"question": "Who?", "context": saved(text), "answer": saved(who), "answer_start": span(text, who)[0]}
        for text, who in zip(texts, NAMES, strict=True)
    ]
    save(path, rows, encoding)
    found = read(toy, "squad", path, f"data.encoding={encoding}")
    assert [each.answers for each in found] == [
        [(saved(who), saved(text).index(saved(who)))] for text, who in zip(texts, NAMES, strict=True)
    ]


def test_a_word_that_occurs_twice_keeps_its_own_place_and_an_edited_text_is_refused(toy, tmp_path):
    text, path = "😀" * 12 + " Rome or Rome? ok", tmp_path / "t.jsonl"
    save(path, [{"text": text, "label": [{"start": 25, "end": 29, "text": "Rome", "labels": ["LOC"]}]}])
    [document] = read(toy, "ner", path)
    assert document.offsets[tags.chunks(document.tags)[0].first] == (13, 17)
    save(path, [{"text": "To Rome", "label": [{"start": 0, "end": 4, "text": "Rome", "labels": ["LOC"]}]}])
    with pytest.raises(UserError, match="does not hold 'Rome'"):
        read(toy, "ner", path)
