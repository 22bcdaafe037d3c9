"""Finds wanted columns among a table's own, whatever their letter case and spacing."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from experiments.core.errors import UserError, listing, setting


def folded(text: str) -> str:
    """What two spellings of one name have in common."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").casefold().split())


@dataclass(frozen=True)
class WantedColumns:
    """What to read. Keys are the caller's names for columns, values the headers each may have."""

    required: Mapping[str, Sequence[str]]
    optional: Mapping[str, Sequence[str]] = field(default_factory=dict)
    advice: str = ""  # what to do when one is missing
    headerless: Sequence[str] = ()  # the header to assume, where a format has none
    trailing: Sequence[str] = ()  # the optional ones that a row without names may have after the others
    nested: Sequence[str] = ()  # those that may hold objects or lists of lists, which come as JSON text
    keeps_all: bool = False  # whether each row also has all of its cells, as they are
    verbatim: Sequence[str] = ()  # those whose white space matters, because offsets point into them
    keys: Mapping[str, str] = field(default_factory=dict)  # that name the text's column, and then the label's

    def missing_from(self, header: Sequence[str]) -> list[str]:
        present = set(map(folded, header))
        return [names[0] for names in self.required.values() if not present & set(map(folded, names))]

    def positions(self, header: Sequence[str], where: str) -> dict[str, int]:
        """Where each wanted column is. An exact spelling wins over a similar one."""
        found = {}
        for role, names in {**self.required, **self.optional}.items():
            for name in names:
                exact = [index for index, cell in enumerate(header) if cell == name]
                similar = exact or [
                    index for index, cell in enumerate(header) if folded(cell) == folded(name)
                ]
                if len(similar) > 1:
                    raise UserError(
                        f"{where}: {len(similar)} columns are called {name!r}. Rename all but one."
                    )
                if similar:
                    found[role] = similar[0]
                    break
        return found

    def not_found(
        self,
        header: Sequence[str],
        where: str,
        rows: Sequence[Sequence[object]] = (),
        may_lack_header: bool = False,
    ) -> UserError:
        """The keys that it advises go by `rows`, which are the first few below the header."""
        if not (named := [cell for cell in header if cell.strip()]):
            return UserError(f"{where}: the file is empty.")
        text = (
            f"{where}: there is no column {listing(self.missing_from(header))}. "
            f"The columns are {listing(named)}."
        )
        return UserError(f"{text} {self._remedy(header, rows, may_lack_header)}".strip())

    def _remedy(self, header: Sequence[str], rows: Sequence[Sequence[object]], may_lack_header: bool) -> str:
        """The column with the most different words is likeliest to be the text, and that with the fewest the
        label.
        """
        cells = [[str(row[index]) for row in rows if index < len(row)] for index in range(len(header))]
        variety = [len(set(re.findall(r"[\w-]+", " ".join(own)))) for own in cells]
        order = sorted((index for index in range(len(header)) if variety[index]), key=variety.__getitem__)
        roles = [role for role in self.keys if role in self.required]
        varied = [index for index in order[:-1] if len(set(cells[index])) > 1] or order[:-1]
        likeliest = dict(zip(roles, order[-1:] + varied[:1], strict=False))
        usual = [names[0] for names in self.required.values()]
        if not roles or len(likeliest) < len(roles) or len(roles) < len(self.required):
            if len(header) == 1 and len(roles) == 2:  # as in TREC's files
                usual.reverse()
            unnamed = (
                f" If the file has no header, list its columns in order: {setting('data.columns', usual)}"
            )
            return self.advice + unnamed * may_lack_header
        is_row = any(
            header[index] in cells[index] or len(header[index].split()) > 3 for index in likeliest.values()
        )
        if may_lack_header and (is_row or len(header) == 1):
            names = {index: self.required[role][0] for role, index in likeliest.items()}
            listed = [names.get(index, f"column_{index + 1}") for index in range(len(header))]
            return (
                "If the file has no header, list its columns in order. "
                f"They seem to be {setting('data.columns', listed)}"
            )
        missing = [role for role in roles if self.required[role][0] in self.missing_from(header)]
        keys = " ".join(setting(self.keys[role], header[likeliest[role]]) for role in missing)
        return f"Name yours, which seem to be {keys}"
