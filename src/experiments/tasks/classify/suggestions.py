"""`mode=suggest`: the unlabelled rows that the model is least sure of, and that are unlike each other."""

import dataclasses
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from experiments.core.console import Progress, log
from experiments.core.errors import UserError
from experiments.core.escaping import Table
from experiments.datasets.examples import Split
from experiments.features import cache
from experiments.readers.columns import folded
from experiments.runs import training_rows
from experiments.tasks.extras import RunModel
from experiments.tasks.protocols import FittedTask
from experiments.tasks.text_labels import pool
from experiments.tasks.text_labels.examples import TextExample, text_of
from experiments.tasks.text_labels.featurizer import TextFeaturizer
from experiments.tasks.text_labels.fitted_head import LAYER
from experiments.tasks.text_labels.kinds import Kind
from experiments.tasks.text_labels.rows import GUESS_COLUMN
from experiments.tasks.text_labels.scorer import ClassScorer

if TYPE_CHECKING:
    from experiments.tasks.classify.task import Classify

ROWS_AT_A_TIME = 8192
CANDIDATES_A_PICK = 3
# For some examples, the model's probabilities, and vectors by which to tell how alike they are.
Reading = Callable[[Sequence[TextExample]], tuple[np.ndarray, np.ndarray]]


class Candidate(NamedTuple):
    margin: float  # how far the model is from another answer
    example: TextExample
    values: np.ndarray
    vector: np.ndarray


def table(task: "Classify", fitted: FittedTask, count: int, run_model: RunModel) -> Table:
    kind = cast(ClassScorer, fitted.scorer).kind
    if not kind.classes:
        raise UserError("mode=suggest needs a confidence, and a model of scores has none.")
    featurizer = cast(TextFeaturizer, fitted.featurizer)
    store = task.vector_store(featurizer) if task.settings.head == "mean" else None
    head = {name: each for name, each in task.pretrained_weights().items() if name.startswith(LAYER)}

    def read(examples: Sequence[TextExample]) -> tuple[np.ndarray, np.ndarray]:
        if store:
            vectors = store.vectors_of(examples, lambda new: run_model("vectors", new)["vectors"])
            return kind.values(vectors @ head[f"{LAYER}/kernel"] + head[f"{LAYER}/bias"]), vectors
        with cache.features_of(featurizer, examples, task.config) as features:
            return run_model("outputs", features)["values"], _word_counts(examples)

    candidates = _least_sure(_not_yet_labelled(task), read, kind, CANDIDATES_A_PICK * count)
    if not candidates:
        raise UserError("Every text in data.unlabelled is already labelled, or empty.")
    if store:
        log.info(f"Encoded {store.encoded:,} new texts.")
    return _as_table(task, kind, _unlike(candidates, count))


def _not_yet_labelled(task: "Classify") -> Iterator[TextExample]:
    """By the run's own record, and by its files as they are now, if they are still there."""
    given = task.dataset.unlabelled()
    assert given and task.trained
    labelled: list[Split] = []
    with suppress(UserError):
        labelled = list(task.dataset.for_training().values())
    digests = training_rows.digests_seen(task.trained, task.dataset.facts(given))
    trained_on = set() if digests is None else set(digests.tolist())
    for example in pool.examples(task.dataset, dataclasses.replace(given, keeps_columns=True), labelled):
        if isinstance(example, TextExample) and pool.key_of(example) not in trained_on:
            yield example


def _least_sure(examples: Iterator[TextExample], read: Reading, kind: Kind, count: int) -> list[Candidate]:
    """Only so many are held, however large the pool is."""
    best: dict[int, Candidate] = {}
    with Progress("Ranking", "texts") as progress:
        while chunk := list(itertools.islice(examples, ROWS_AT_A_TIME)):
            values, vectors = read(chunk)
            margins = kind.margins(values)
            added = 0
            for row in np.argsort(margins, kind="stable"):
                if added < count and (key := pool.key_of(chunk[row])) not in best:
                    best[key] = Candidate(margins[row], chunk[row], values[row].copy(), vectors[row].copy())
                    added += 1
            best = dict(sorted(best.items(), key=lambda each: each[1].margin)[:count])
            progress.advance(len(chunk))
    return list(best.values())


def _word_counts(examples: Sequence[TextExample]) -> np.ndarray:
    from sklearn.feature_extraction.text import HashingVectorizer

    counter = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 4), n_features=512, dtype=np.float32)
    return np.asarray(counter.transform(map(text_of, examples)).toarray())


def _unlike(candidates: Sequence[Candidate], count: int) -> list[Candidate]:
    """First the least sure. Then, again and again, the one that is farthest from all picked so far."""
    vectors = np.stack([each.vector for each in candidates])
    closeness = np.full(len(candidates), -1.0)
    picked = []
    for _ in range(min(count, len(candidates))):
        picked.append(index := int(closeness.argmin()))
        closeness = np.maximum(closeness, vectors @ vectors[index])
        closeness[index] = np.inf
    return [candidates[index] for index in picked]


def _as_table(task: "Classify", kind: Kind, picked: Sequence[Candidate]) -> Table:
    """A column of the user's that has the name of one of ours is renamed, or left out if it is empty."""
    rows = [task.reader.describe(each.example).cells or {} for each in picked]
    ours = [GUESS_COLUMN, *task.settings.label_columns]
    clashing = set(map(folded, ours))
    names = [
        name
        for name in dict.fromkeys(name for row in rows for name in row)
        if folded(name) not in clashing or any(row.get(name) for row in rows)
    ]
    header = [f"input_{name}" if folded(name) in clashing else name for name in names]
    blanks = [""] * len(task.settings.label_columns)
    cells = (
        [*map(row.get, names), kind.answer(each.values).get(kind.key), *blanks]
        for row, each in zip(rows, picked, strict=True)
    )
    return [[*header, *ours], *(list(map(_cell, row)) for row in cells)]


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value
