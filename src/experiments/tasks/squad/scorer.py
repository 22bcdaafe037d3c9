"""From windows' logits to an answer, and from answers to SQuAD's scores and files."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import TypedDict, cast

import numpy as np

from experiments.core.escaping import Table
from experiments.core.json_values import JsonObject
from experiments.core.metrics import Metric
from experiments.tasks.file_formats import FileFormat, delimited, json_lines
from experiments.tasks.protocols import Outputs, Scorer, Scores
from experiments.tasks.qa import text_marks, windows
from experiments.tasks.qa.windows import Window


class Answer(TypedDict, total=False):
    id: str
    question: str
    gold: list[str]
    answer: str | None  # empty if there is none; None if a file of predictions lacks the question
    score: float  # the best span's margin over no answer
    start: int | None  # the answer is context[start:end]
    end: int | None
    probability: float


class SquadScorer(Scorer[Answer]):
    def __init__(self, max_answer_length: int, may_abstain: bool) -> None:
        """`may_abstain` is true for version 2.0."""
        self._max_answer_length, self.may_abstain = max_answer_length, may_abstain
        in_percent: list[Metric[Answer]] = [
            Metric.mean("f1", lambda each: self.marks(each)[1]),
            Metric.mean("exact_match", lambda each: self.marks(each)[0]),
        ]
        self.metrics = [dataclasses.replace(metric, point=1.0) for metric in in_percent]

    def marks(self, prediction: Answer) -> tuple[float, float]:
        return text_marks.marks(prediction["answer"], prediction["gold"], self.may_abstain)

    def decode(self, metadata: JsonObject, outputs: Sequence[Outputs]) -> Answer:
        found = [
            (span, window, own)
            for window, own in zip(map(Window._make, metadata["windows"]), outputs, strict=True)
            if (span := windows.best_span(window, own, self._max_answer_length))
        ]
        # Without an answer, the probability is that of the window that is least sure of it.
        nothing = min(outputs, key=windows.null_score)
        answer: Answer = {
            "answer": "",
            "score": 0.0,
            "start": None,
            "end": None,
            "probability": windows.probability(nothing, 0, 0),
        }
        if found:
            best, window, own = max(found, key=lambda each: each[0].score)
            answer["score"] = best.score - windows.null_score(nothing)
            if answer["score"] > 0 or not self.may_abstain:
                start, end = metadata["spans"][best.first][0], metadata["spans"][best.last][1]
                probability = windows.probability(
                    own, window.position(best.first), window.position(best.last)
                )
                answer |= {
                    "answer": metadata["context"][start:end],
                    "start": start,
                    "end": end,
                    "probability": probability,
                }
        kept = cast(Answer, {key: metadata[key] for key in ("id", "question", "gold") if key in metadata})
        return kept | answer

    def confidence(self, prediction: Answer) -> float:
        return prediction["probability"]

    def abstaining(self, prediction: Answer, least: float) -> Answer:
        withheld: Answer = {"answer": None, "start": None, "end": None}
        return prediction | withheld if prediction["probability"] < least else prediction

    def score(self, predictions: Sequence[Answer]) -> Scores:
        scores = super().score(predictions)
        for prefix, is_answerable in {"HasAns": True, "NoAns": False}.items() if self.may_abstain else ():
            if marks := [self.marks(each) for each in predictions if bool(each["gold"]) == is_answerable]:
                scores[f"{prefix}_exact_match"], scores[f"{prefix}_f1"] = np.mean(marks, axis=0).tolist()
        return scores

    def file_formats(self, split: str, scores: Scores, with_gold: bool) -> dict[str, FileFormat[Answer]]:
        def member(each: Answer) -> str:
            return " " + json.dumps({each["id"]: each["answer"] or ""}, ensure_ascii=False)[1:-1]

        def record(each: Answer) -> JsonObject:
            """Offsets and the probability are written only where a key has asked for a confidence."""
            optional = () if "confidence" in each else ("start", "end", "probability")
            return {key: value for key, value in each.items() if key not in optional}

        return {
            f"{split}.json": FileFormat(member, header="{\n", separator=",\n", footer="\n}\n"),
            f"{split}.csv": delimited(
                ("id", "answer", "score"), lambda each: [(each["id"], each["answer"], each["score"])]
            ),
            f"{split}.jsonl": json_lines(record),
        }

    def illustrations(self, predictions: Sequence[Answer], is_final: bool) -> Mapping[str, Table]:
        rows = [
            (each["question"], each["answer"], " / ".join(dict.fromkeys(each["gold"])))
            for each in predictions[:8]
        ]
        return {"answers": [("question", "answer", "gold"), *rows]}
