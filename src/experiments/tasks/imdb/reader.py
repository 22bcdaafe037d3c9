"""IMDB reviews, from the original tarball, its unpacked tree, the Hub, or a table."""

import functools
import re
import tarfile
from collections.abc import Iterator

from experiments.core import storage
from experiments.core.errors import UserError
from experiments.datasets.examples import Skipped, Split
from experiments.datasets.reader import SAMPLES
from experiments.readers import archives, hub, text
from experiments.readers.columns import Columns
from experiments.tasks.text_labels import rows
from experiments.tasks.text_labels.examples import TextExample
from experiments.tasks.text_labels.labels import Labels
from experiments.tasks.text_labels.reader import TextReader
from experiments.tasks.text_labels.rows import RowNumbers
from experiments.tasks.text_labels.settings import ClassificationSettings

_LINE_BREAK = re.compile(r"<br\s*/?>")
_REVIEW = re.compile(r"(?:^|/)((?:train|test)/(?:neg|pos)/[^/.][^/]*)\.txt$")
_COLUMNS = Columns({"text": ["text", "review"]}, {"id": ["id"]})


class ImdbReader(TextReader[ClassificationSettings]):
    sample = "imdb"
    labels = Labels("classes", ("negative", "positive"), {"0": 0, "1": 1, "neg": 0, "pos": 1})

    def native(self, path: str) -> list[Split]:
        if path.startswith(str(SAMPLES)):
            return [Split(name, (storage.join(path, f"{name}.csv"),)) for name in ("train", "test")]
        # It is read in place, since unpacking would make 100,000 files.
        if archives.is_tar(path) and not storage.is_folder(path):
            return [Split(name, (path,), member=name) for name in ("train", "test")]
        root = archives.unpacked(path, self.config.cache)
        for folder in (root, storage.join(root, "aclImdb")):
            found = {
                name: tuple(storage.join(folder, name, label) for label in ("neg", "pos"))
                for name in ("train", "test")
            }
            if present := [
                Split(name, both) for name, both in found.items() if all(map(storage.is_folder, both))
            ]:
                return present
        raise UserError(
            f"data.path={path} is neither aclImdb_v1.tar.gz nor a folder with train/neg and train/pos."
        )

    def download(self, *, with_train: bool) -> list[Split]:
        patterns = {name: f"plain_text/{name}-*.parquet" for name in ("train", "test")}
        files = hub.download(
            "stanfordnlp/imdb", patterns, self.config, "data.path=aclImdb_v1.tar.gz, or its unpacked folder"
        )
        return [Split(name, tuple(paths)) for name, paths in files.items()]

    def read(self, split: Split) -> Iterator[TextExample | Skipped]:
        numbers = RowNumbers(split)
        for path in split.files:
            for example in self._examples(path, split, numbers):
                if isinstance(example, TextExample):
                    example = example._replace(text=_LINE_BREAK.sub(" ", example.text).strip())
                yield example

    def _examples(self, path: str, split: Split, numbers: RowNumbers) -> Iterator[TextExample | Skipped]:
        data = self.config.data
        if split.member:
            reviews = {
                name: review
                for name, review in _in_tar(path, storage.stamp(path), data.encoding).items()
                if name.startswith(split.member)
            }
        elif storage.is_folder(path):
            files = [file for file in storage.files_under(path) if re.search(r"/(neg|pos)/[^/]+\.txt$", file)]
            reviews = {
                "/".join(file.split("/")[-3:])[:-4]: text.whole_text(file, data.encoding) for file in files
            }
        else:
            columns = rows.for_split(split, _COLUMNS, ["label", "sentiment"])
            yield from rows.examples(path, split, columns, data, numbers, no_label=("", "-1"))
            return
        for name in sorted(reviews):
            yield TextExample(name, reviews[name], None, name.split("/")[1], f"{path}: {name}")


@functools.lru_cache(maxsize=1)
def _in_tar(path: str, _stamp: object, encoding: str) -> dict[str, str]:
    """All the labelled reviews. Every split needs the whole archive read, so the last one is kept."""
    reviews = {}
    with archives.archive_errors(path), storage.open_binary(path) as file, tarfile.open(fileobj=file) as tar:
        for member in tar:
            if (
                (name := _REVIEW.search(member.name))
                and member.isfile()
                and (content := tar.extractfile(member))
            ):
                if member.size > text.MAX_RECORD_CHARACTERS:
                    raise text.too_long(f"{path}: {member.name}")
                try:
                    reviews[name[1]] = content.read().decode(text.codec(encoding))
                except UnicodeDecodeError as error:
                    raise text.undecodable(f"{path}: {member.name}", encoding) from error
    return reviews
