"""Which rows are held out."""

import csv
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold

from experiments import UserError
from experiments.core.groups import groups_of, numbered
from experiments.datasets.splitter import Splitter, sampled

from support import SAMPLES, examples_of, task_for


def by_row(strata):
    return Splitter(numbered(strata), np.arange(len(strata)))


def test_a_holdout_takes_the_same_share_of_each_stratum_and_a_limit_samples_the_rest():
    strata = np.array(["a"] * 700 + ["b"] * 290 + ["c"] * 9 + ["d"])
    kept, held_out = by_row(strata).holdout(0.1, seed=0)
    assert Counter(strata[held_out]) == {"a": 70, "b": 29, "c": 1}
    assert (kept != held_out).all()
    assert (held_out != by_row(strata).holdout(0.1, seed=1).held_out).any()
    limited = sampled(kept, 50, seed=0)
    assert limited.sum() == 50 and limited[700:].any() and not (limited & held_out).any()
    assert not (sampled(kept, 20, seed=0) & ~limited).any()


def test_folds_are_stratified_and_hold_out_every_row_once():
    strata = np.array(["a"] * 53 + ["b"] * 11 + ["c"] * 3)
    folds = by_row(strata).folds(5, seed=3)
    assert (sum(fold.held_out for fold in folds) == 1).all()
    for name in "ab":
        sizes = [fold.held_out[strata == name].sum() for fold in folds]
        assert max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize("groups", [20, 60])
def test_grouped_folds_are_as_even_as_scikit_learns(groups):
    """By the range of the folds' sizes and by that of each class's share, over ten tables."""
    random, spreads = np.random.default_rng(0), []
    for seed in range(10):
        group = np.repeat(np.arange(groups), np.ceil(random.lognormal(2.5, 0.9, groups)).astype(int))
        favourite = random.integers(4, size=groups)[group]
        label = np.where(random.random(len(group)) < 0.5, favourite, random.integers(4, size=len(group)))
        ours = [label[fold.held_out] for fold in Splitter(label, group).folds(5, seed)]
        theirs = [label[rows] for _, rows in StratifiedGroupKFold(5).split(label, label, group)]
        counts = np.array([[np.bincount(fold, minlength=4) for fold in folds] for folds in (ours, theirs)])
        shares = counts / counts.sum(axis=1, keepdims=True)
        spreads.append([np.ptp(counts.sum(axis=2), axis=1), np.ptp(shares, axis=1).mean(axis=1)])
    ours, theirs = np.mean(spreads, axis=0).T
    assert (ours <= 1.05 * theirs).all()


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.tuples(*[st.integers(0, most) for most in (2, 40, 25, 30)]), min_size=20, max_size=60),
    st.booleans(),
)
def test_no_text_and_no_group_is_on_both_sides_and_time_never_runs_backwards(rows, has_times):
    strata, texts, customers, times = np.array(rows).T
    splitter = Splitter(
        numbered(strata), groups_of(texts.tolist(), customers.tolist()), times if has_times else None
    )
    try:
        divisions = [splitter.holdout(0.2, seed=0), *splitter.folds(2, seed=0)]
    except UserError as error:
        assert "at least two" in str(error) or "too few" in str(error)
        return
    for kept, held_out in divisions:
        for column in (texts, customers):
            assert set(column[kept]) & set(column[held_out]) <= {0}  # 0 is a blank
        assert not has_times or times[kept].max() < times[held_out].max()


ROWS = {
    "classify": lambda n: {"text": f"text {n}", "label": "ab"[n % 2]},
    "demo": lambda n: {"text": f"text {n}", "label": "billing"},
    "imdb": lambda n: {"text": f"text {n}", "label": n % 2},
    "glue": lambda n: {"sentence1": f"text {n}", "sentence2": "other", "label": n % 2},
    "ner": lambda n: {"tokens": ["text", str(n)], "tags": ["O", "B-N"]},
    "squad": lambda n: {"question": f"text {n}", "context": "a b", "answers": "b"},
    "translate": lambda n: {"source": f"text {n}", "target": "Text"},
    "nq": lambda n: (
        json.loads((SAMPLES / "nq/dev.jsonl").read_text().split("\n")[0]) | {"question_text": f"text {n}"}
    ),
}


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.heavy
def test_every_task_holds_out_whole_texts_whole_groups_and_the_newest_rows(toy, tmp_path, name):
    def held_out(rows, *keys):
        path = tmp_path / f"{len(keys)}{len(rows)}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        task = task_for(f"task={name}", *([] if name == "translate" else toy), f"data.train={path}", *keys)
        texts = [task.reader.describe(example).texts[0] for example in examples_of(task, "eval")]
        return [int(text.split("\0")[0].split()[1]) for text in texts]

    rows = [ROWS[name](n) | {"Shop": n % 10, "day": f"2024-{12 - n // 5:02}-01"} for n in range(50)]
    assert set(Counter(held_out(rows * 3)).values()) == {3}
    assert list(Counter(n % 10 for n in held_out(rows, "data.group=shop")).values()) == [5]
    assert held_out(rows, "data.time=day") == [0, 1, 2, 3, 4]
    with pytest.raises(UserError, match=r"no column 'shops' for data.group. The columns are .*'Shop'"):
        held_out(rows, "data.group=shops")


def test_an_ambiguous_date_is_refused(toy, tmp_path):
    (tmp_path / "t.csv").write_text("text,label,day\none,a,2024-01-02\ntwo,b,03/04/2024\n")
    with pytest.raises(UserError, match=r"line 3: the time '03/04/2024' is neither"):
        examples_of(task_for(*toy, "task=classify", f"data.train={tmp_path}/t.csv", "data.time=day"))


def test_rows_with_several_labels_are_held_out_in_their_own_share(toy, data, tmp_path):
    with open(data / "goemotions/train.tsv") as source, open(tmp_path / "t.csv", "w") as file:
        rows = [line.split("\t")[:2] for line in source][:2000]
        csv.writer(file).writerows([("text", "label"), *rows])
    task = task_for(*toy, "task=classify", "task.kind=multilabel", f"data.train={tmp_path}/t.csv")
    held_out = examples_of(task, "eval")
    several = np.mean([len(each.label) > 1 for each in held_out])
    assert several == pytest.approx(np.mean(["," in labels for _, labels in rows]), abs=0.025)
    counts = Counter(label for _, labels in rows for label in labels.split(","))
    assert {label for label in counts if counts[label] >= 20} <= {
        label for each in held_out for label in each.label
    }
