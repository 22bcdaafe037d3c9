"""Cuts raw text into words as a tagger's training data had them.

A tagger reads one tag for each word. If it learnt `5.877,52` as one, it knows nothing of the tags of its
parts.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import regex

from experiments.core.json_values import JsonObject
from experiments.readers.offsets import UNSPACED

Offsets = list[tuple[int, int]]
# The finest words, which spans are scored by: runs of letters and digits, and single other characters.
_ATOM = regex.compile(rf"(?:(?!{UNSPACED})[^\W_])+|(?=\S)\X")
_LETTERS = regex.compile(rf"(?!{UNSPACED})[^\W_]")
# A rule is about a run of marks and what stands on each side of it: a letter, a digit or nothing, as in
# `a-a`.
# Those that the training data does not decide follow CoNLL-2003 and most data after it.
_USUALLY_WHOLE = regex.compile(r"[a0](?:[-./:_@&+=?%~#'’]|://|\?|/#)[a0]|0,0|[@#][a0]")
_CLITIC = regex.compile(r"(?i)['’](?:s|re|ve|m|ll|d)")
_ABBREVIATION = regex.compile(r"(?:\p{L}\.){2,}|\p{Lu}\.|(?:Mrs?|Ms|Dr|St|Jr|Sr|Prof|Inc|Corp|Co|Ltd)\.")
_SPACED_END = regex.compile(r"(?r)\s[.!?][^\w]*\Z")
# In a run of characters without a space: a mark before a word, after it or between two, or unspaced script.
_ATTACHED = regex.compile(
    r"""^[\p{Ps}\p{Pi}"'¿¡]+\w\w\w|^[\p{Ps}\p{Pi}"¿¡]+\w|\w[\p{Pe}\p{Pf}".,!?;:…]\W*$|\w\w['’][sS]$"""
    rf"|\w[,;!?—(]\p{{L}}|{UNSPACED}{{5}}"
)
CLITIC = "clitic"
INTO_ATOMS: JsonObject = {"atoms": True}  # for a tagger that was trained on spans in raw text


def atoms(text: str) -> Offsets:
    return [(word.start(), word.start() + len(word[0].rstrip())) for word in _ATOM.finditer(text)]


def _rules_in(parts: Sequence[str]) -> Iterator[tuple[str, range]]:
    """For atoms with no space between: each rule that applies, and the atoms that it would join to the one
    before.
    """
    letters = [index for index, part in enumerate(parts) if _LETTERS.match(part)]
    if not letters:
        return

    def side(character: str) -> str:
        return "0" if character.isdigit() else "a"

    if first := letters[0]:
        yield parts[first - 1] + side(parts[first][0]), range(first, first + 1)
    for left, right in itertools.pairwise(letters):
        marks = "".join(parts[left + 1 : right])
        if right == letters[-1] and _CLITIC.fullmatch(marks + parts[right]):
            yield CLITIC, range(left + 1, right)
        elif marks:
            yield side(parts[left][-1]) + marks + side(parts[right][0]), range(left + 1, right + 1)
    if (after := letters[-1] + 1) < len(parts):
        yield side(parts[after - 1][-1]) + parts[after], range(after, after + 1)


def learnt(sentences: Iterable[Sequence[str]]) -> JsonObject:
    """The rules in which these sentences of words differ from the usual. They hold no word of the data."""
    whole: Counter[str] = Counter()
    apart: Counter[str] = Counter()
    for words in sentences:
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
            if word.isalnum():
                continue
            parts = [word[start:end] for start, end in atoms(word)]
            if _CLITIC.fullmatch(word):
                apart[CLITIC] += 1
            elif _LETTERS.search(word):
                whole.update(rule for rule, _ in _rules_in(parts))
            else:
                left, right = (
                    "0" if each.isdigit() else "a" * each.isalpha() for each in (before[-1:], after[:1])
                )
                apart.update({left + word + right, left + word, word + right} - {word})
    rules = {}
    for rule in sorted(whole | apart):
        # Marks between words are common in any case, so less evidence is needed for those inside a word.
        is_whole = whole[rule] * (4 if regex.fullmatch(r"[a0].+[a0]", rule) else 1) > apart[rule]
        if (
            len(rule) <= 6
            and whole[rule] + apart[rule] > 2
            and is_whole != bool(_USUALLY_WHOLE.fullmatch(rule))
        ):
            rules[rule] = is_whole
    return {"whole": rules}


def split(text: str, splitting: JsonObject) -> Offsets:
    """Each word is a run of `atoms`."""
    found = atoms(text)
    if splitting.get("atoms"):
        return found
    chunks: list[Offsets] = []
    for start, end in found:
        if chunks and chunks[-1][-1][1] == start:
            chunks[-1].append((start, end))
        else:
            chunks.append([(start, end)])
    if _is_cut_already(text):
        return [(chunk[0][0], chunk[-1][1]) for chunk in chunks]
    return [word for chunk in chunks for word in _words_in(text, chunk, splitting.get("whole", {}))]


def _is_cut_already(text: str) -> bool:
    """Whether its last mark stands apart, and no word has the punctuation that prose attaches to words."""
    return bool(_SPACED_END.search(text)) and not any(
        _ATTACHED.search(chunk) and not _ABBREVIATION.fullmatch(chunk) for chunk in text.split()
    )


def _words_in(text: str, chunk: Offsets, rules: JsonObject) -> Offsets:
    """For atoms that have no space between them."""
    if len(chunk) == 1:
        return chunk
    if _CLITIC.fullmatch(text, chunk[0][0], chunk[-1][1]):
        return [(chunk[0][0], chunk[-1][1])]
    parts = [text[start:end] for start, end in chunk]
    core = max((index for index, part in enumerate(parts) if _LETTERS.match(part)), default=len(parts))
    # A repeated mark, such as an ellipsis, is one word.
    starts = {at for at in range(len(parts)) if not at or parts[at] != parts[at - 1] or parts[at].isalnum()}
    for rule, joined in _rules_in(parts):
        if rules.get(rule, bool(_USUALLY_WHOLE.fullmatch(rule))):
            starts -= set(joined)
        if rule == CLITIC:
            starts.discard(joined.stop)
    begins = max((start for start in starts if start <= core), default=0)
    if parts[core + 1 : core + 2] == ["."] and _ABBREVIATION.fullmatch("".join(parts[begins : core + 2])):
        starts.discard(core + 1)
    return [
        (chunk[first][0], chunk[after - 1][1])
        for first, after in itertools.pairwise([*sorted(starts), len(parts)])
    ]


def as_prose(words: Sequence[str]) -> tuple[str, Offsets]:
    """The words with spaces where people put them."""
    text = ""
    offsets = []
    for before, word in zip(["(", *words], words, strict=False):
        is_attached = before in "([{$" or regex.fullmatch(r"[.,!?;:%)\]}]+", word) or _CLITIC.fullmatch(word)
        text += word if is_attached else f" {word}"
        offsets.append((len(text) - len(word), len(text)))
    return text, offsets
