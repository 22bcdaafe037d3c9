"""`abstain_below` and `keep_columns`: what they add to predictions, and to their files."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from experiments.tasks.file_formats import FileFormat, delimited
from experiments.tasks.protocols import Prediction, Scorer

# What predictions call their own fields. An input's column of such a name becomes `input_NAME`.
TAKEN = {
    *("id", "label", "labels", "score", "probabilities", "confidence", "gold"),
    *("answer", "start", "end", "probability", "entities", "entity", "type"),
}


@dataclass(frozen=True)
class PredictionOptions:
    scorer: Scorer[Prediction]
    abstain_below: float | None
    keep_columns: bool

    @property
    def are_set(self) -> bool:
        return self.abstain_below is not None or self.keep_columns

    def applied(
        self, prediction: Prediction, columns: Mapping[str, object], names: Mapping[str, str]
    ) -> Prediction:
        """`names` has the new name of each of the input's columns that is kept."""
        if not self.are_set:
            return prediction
        confidence = self.scorer.confidence(prediction)
        if self.abstain_below is not None:
            prediction = self.scorer.abstaining(prediction, self.abstain_below)
        kept = {new: columns[old] for old, new in names.items() if old in columns}
        return kept | prediction | {"confidence": confidence}

    def widened(self, form: FileFormat[Prediction], added: Sequence[str]) -> FileFormat[Prediction]:
        """A CSV with the input's columns in front, and the confidence after the answer."""
        if not (self.are_set and form.table):
            return form
        header, rows = form.table
        extra = [] if "confidence" in header else ["confidence"]

        def wide_rows(prediction: Prediction) -> Iterator[list[object]]:
            kept = [_cell(prediction.get(name)) for name in added]
            return ([*kept, *row[:2], *map(prediction.get, extra), *row[2:]] for row in rows(prediction))

        return delimited([*added, *header[:2], *extra, *header[2:]], wide_rows)


def kept_names(columns: Collection[str], id_column: str, scorer: Scorer[Prediction]) -> dict[str, str]:
    """A column called `id` that names the rows is in the output already."""
    names = {name: name for name in columns if not name == id_column == "id"}
    for name in names:
        while (
            names[name] in (*TAKEN, *scorer.own_fields)
            or names[name].startswith("probability_")
            or (names[name] != name and names[name] in columns)
        ):
            names[name] = f"input_{names[name]}"
    return names


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value
