"""A GLUE set, scored by its own metrics, with the leaderboard's submission files."""

from experiments.tasks.file_formats import FileFormat, delimited
from experiments.tasks.glue.reader import GlueReader
from experiments.tasks.glue.sets import SETS, GlueSettings
from experiments.tasks.protocols import Scores
from experiments.tasks.text_labels.examples import ClassPrediction
from experiments.tasks.text_labels.kinds import Kind, kind_of
from experiments.tasks.text_labels.scorer import ClassScorer
from experiments.tasks.text_labels.task import TextClassification

SUBMISSION_NAMES = {
    ("mnli", "test"): "MNLI-m",
    ("mnli", "test_mismatched"): "MNLI-mm",
    ("mnli", "test_ax"): "AX",
}


class GlueScorer(ClassScorer):
    def __init__(self, name: str) -> None:
        self._name = name
        self._set = SETS[name]
        super().__init__(kind_of(self._set.labels), self._set.metrics)

    def file_formats(
        self, split: str, scores: Scores, with_gold: bool
    ) -> dict[str, FileFormat[ClassPrediction]]:
        formats = super().file_formats(split, scores, with_gold)
        if split.startswith("test"):
            name = SUBMISSION_NAMES.get((self._name, split), self._set.folder)
            formats[f"{name}.tsv"] = delimited(
                ("index", "prediction"), lambda row: [(row["id"], self._submitted(row))], "\t"
            )
        return formats

    def _submitted(self, prediction: ClassPrediction) -> object:
        if not self.kind.classes:
            return f"{min(max(prediction['score'], 0), 5):.3f}"
        return self.labels.find(prediction["label"]) if self._set.submits_numbers else prediction["label"]


class Glue(TextClassification[GlueSettings]):
    Settings = GlueSettings

    @property
    def reader(self) -> GlueReader:
        return GlueReader(self.config)

    def scorer(self, kind: Kind) -> GlueScorer:
        return GlueScorer(self.settings.name)


TASK = Glue
