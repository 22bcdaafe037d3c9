"""An answer says that its text was cut, however it was asked for."""

import json

import pandas
import pytest

import experiments

from support import jsonl

LONG, CONTEXT = "the old bridge was closed " * 30, "The bridge opened in 1871."
TRANSLATOR = "model=transformer_tiny model.source=null model.layers=1 task.extra_length=2"
ROWS = {
    "task=classify": [{"text": "late"}, {"text": LONG}],
    "task=glue task.name=rte": [{"sentence1": "a", "sentence2": text} for text in ("late", LONG)],
    "task=ner": [{"text": LONG}, {"text": f"{LONG} {'zq' * 40}"}],  # windows cover all but such a word
    "task=squad": [{"question": "when", "context": LONG}, {"question": LONG, "context": CONTEXT}],
    "task=nq": [{"question": "when", "context": LONG}, {"question": LONG, "context": CONTEXT}],
    f"task=translate {TRANSLATOR}": [{"en": "a lamp"}, {"en": LONG}],
}


@pytest.mark.heavy
@pytest.mark.parametrize("settings", ROWS)
def test_from_python_and_from_a_file(run, tmp_path, settings):
    folder, rows = run(settings, "data=sample", "task.max_length=48", "trainer.steps=1").run, ROWS[settings]
    assert [answer.get("truncated") for answer in experiments.load(folder).predict(rows)] == [None, True]

    def predicted(name, given):
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in given))
        files = f"data.test={tmp_path / name}.jsonl", f"output={tmp_path / name}"
        experiments.run("mode=predict", f"run={folder}", *files)
        return tmp_path / name

    both = predicted("both", rows)
    assert [answer.get("truncated") for answer in jsonl(both / "test.jsonl")] == [None, True]
    if "translate" not in settings:
        marks = pandas.read_csv(both / "test.csv").groupby("id")["truncated"].all()
        assert marks.tolist() == [False, True]
    if "classify" in settings:
        whole = predicted("whole", rows[:1])
        assert "truncated" not in pandas.read_csv(whole / "test.csv")
        assert len(list(both.iterdir())) == len(list(whole.iterdir()))  # no draft is left
