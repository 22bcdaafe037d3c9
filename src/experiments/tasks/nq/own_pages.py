"""A question about the user's own text or HTML, as a page of Natural Questions."""

import bisect
import functools
import re
from typing import NamedTuple

import regex

from experiments.core.errors import UserError
from experiments.models.tokenizer import CHINESE, PUNCTUATION, SPACE
from experiments.tasks.nq import blocks, visible_html
from experiments.tasks.nq.pages import Annotation, Page, Source, span_of
from experiments.tasks.qa.questions import ANYWHERE, Question

MAX_CHARACTERS = 5_000_000
_WORD = regex.compile(rf"[^\s{SPACE}{PUNCTUATION}{CHINESE}]+|[^\s{SPACE}]")
_DOCUMENT = re.compile(r"[\s\ufeff]*<(!doctype html|html|body)\b", re.IGNORECASE)
_ADDRESS = re.compile(r"https?://\S+|[^<>\n]{1,200}\.html?", re.IGNORECASE)


class OwnQuestion(NamedTuple):
    number: int  # among the rows
    question: Question

    @property
    def where(self) -> str:
        return self.question.where


def page_of(example: OwnQuestion) -> Page:
    question = example.question
    given = question.context
    if len(given) > MAX_CHARACTERS:
        raise UserError(
            f"{question.where}: the page has {len(given):,} characters, more than the limit of "
            f"{MAX_CHARACTERS:,}. Cut it into several."
        )
    if question.is_html and _ADDRESS.fullmatch(given):
        raise UserError(f"{question.where}: page must hold the HTML itself, and not its address {given}.")
    try:
        tokens, candidates, source = _split(given, question.is_html or bool(_DOCUMENT.match(given)))
    except visible_html.TooDeep as error:
        raise UserError(f"{question.where}: {error}") from None
    page = Page(example.number, question.text.strip(), tokens, candidates, [], source, question)
    if question.answers is not None:
        found = [_annotation(page, source, *answer) for answer in question.answers]
        # An answer that is nowhere on the page gets a span that no prediction can match.
        missing = span_of(len(tokens), len(tokens) + 1) if found else span_of()
        page.annotations.extend([each for each in found if each] or [_answered(missing, missing)])
    return page


@functools.lru_cache(maxsize=2)  # several questions often follow each other on one page
def _split(given: str, is_html: bool) -> tuple[list[str], list[dict[str, int]], Source]:
    tokens: list[str] = []
    candidates = []
    source = Source(blocks.of_html(given) if is_html else blocks.of_text(given), [])
    for block in source.blocks:
        words = list(_WORD.finditer(block.text))
        start = len(tokens)
        tokens += [f"<{block.tag}>", *(word[0] for word in words), f"</{block.tag}>"]
        candidates.append({"start_token": start, "end_token": len(tokens), "top_level": True})
        source.words.append([word.span() for word in words])
    return tokens, candidates, source


def _annotation(page: Page, source: Source, answer: str, start: int) -> Annotation | None:
    """The answer is looked for in what a reader sees. An offset tells which of its occurrences is meant."""
    spelled = r"\s+".join(map(re.escape, answer.split()))
    for pattern in (rf"(?<!\w){spelled}(?!\w)", spelled):
        for block, words, candidate in zip(source.blocks, source.words, page.candidates, strict=True):
            if start != ANYWHERE and not block.start <= start < block.end:
                continue
            for found in re.finditer(f"(?=({pattern}))", block.text):
                if start in (ANYWHERE, block.in_source(*found.span(1))[0]):
                    first = bisect.bisect_right(words, found.start(1), key=lambda word: word[1])
                    end = bisect.bisect_left(words, found.end(1), key=lambda word: word[0])
                    offset = candidate["start_token"] + 1
                    long = span_of(candidate["start_token"], candidate["end_token"])
                    return _answered(long, span_of(offset + first, offset + end))
    return None


def _answered(long: dict[str, int], short: dict[str, int]) -> Annotation:
    shorts = [short] if short["start_token"] >= 0 else []
    return {"long_answer": long, "short_answers": shorts, "yes_no_answer": "NONE"}
