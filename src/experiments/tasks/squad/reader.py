"""Finds the files of SQuAD, or of a set like it, in a folder or on the Hub."""

from collections.abc import Iterator

from experiments.core import storage
from experiments.core.errors import UserError
from experiments.datasets.examples import Facts, Split
from experiments.datasets.reader import Reader
from experiments.readers import archives, hub, tables, text
from experiments.readers.tables import Row
from experiments.tasks.qa import files, questions
from experiments.tasks.qa.questions import Question
from experiments.tasks.squad.settings import SquadSettings


class SquadReader(Reader[SquadSettings, Question]):
    columns = ("question", "context")
    sample = "squad"

    def native(self, path: str) -> list[Split]:
        folder = archives.unpacked(path, self.config.cache)
        version = {
            file: "2.0" if "v2" in storage.name(file) else "1.1"
            for file in storage.files_under(folder)
            if tables.is_table(file)
        }
        if self.settings.version and len(set(version.values())) > 1:
            version = {
                file: own for file, own in version.items() if float(own) == float(self.settings.version)
            }
        official = [file for file in version if text.suffix(file) in (".json", ".parquet")]
        found = files.splits_by_name(folder, official, [file for file in version if file not in official])
        files.refuse_mixed(found, {file: text.suffix(file) for file in version})
        if len({version[file] for split in found for file in split.files}) > 1:
            raise UserError(
                f"data.path={path} holds both versions. Choose with task.version=1.1 or task.version=2.0."
            )
        return found

    def download(self, *, with_train: bool) -> list[Split]:
        repository, part = (
            ("squad_v2", "squad_v2") if float(self.settings.version or 1) == 2 else ("squad", "plain_text")
        )
        patterns = {"train": f"{part}/train-*.parquet", "eval": f"{part}/validation-*.parquet"}
        paths = hub.download(
            f"rajpurkar/{repository}",
            patterns,
            self.config,
            "data.train=train-v1.1.json data.eval=dev-v1.1.json",
        )
        return [Split(name, tuple(own)) for name, own in paths.items()]

    def read(self, split: Split) -> Iterator[Question]:
        return questions.read(split, self.config.data)

    def example(self, row: Row) -> Question:
        cells = row.cells
        return Question(str(cells["id"]), str(cells["question"]), str(cells["context"]), None, row.where)

    def describe(self, example: Question) -> Facts:
        label = "unanswerable" if example.answers == [] else ""
        return Facts([example.text, example.context], label, cells=example.columns or {})
