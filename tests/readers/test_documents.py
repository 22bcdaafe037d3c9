"""Documents as passages: what is read of them, and the way back to the file."""

import os
import random
import time

import pytest

from experiments import UserError
from experiments.readers import documents
from experiments.tasks.retrieve import corpus_files, passages

from support import task_for

MARKDOWN = """---
title: Ignored
---
# The *X* [lamp](lamp.html)

It is **very**
bright, says [the maker](https://example.com/a_b "Maker").

Care
----

- Dust it
  weekly.
- Never wash it.

```sh
# no heading
lamp --on
```

| Part | Watts |
|---|---|
| Bulb | 9 |

> Quoted
> words.

<div><p>From &amp; for HTML.</p></div>

# Second
Last.
"""


def read(blocks):
    return [(" > ".join(text for _, text in block.outline), block.text) for block in blocks]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_markdown_is_read_as_it_is_shown(line_end):
    source = MARKDOWN.replace("\n", line_end)
    blocks = documents.of_markdown(source)
    assert read(blocks) == [
        ("The *X* lamp", "It is very bright, says the maker."),
        ("The *X* lamp > Care", "- Dust it weekly.\n- Never wash it."),
        ("The *X* lamp > Care", "# no heading\nlamp --on"),
        ("The *X* lamp > Care", "| Part | Watts |\n| Bulb | 9 |"),
        ("The *X* lamp > Care", "Quoted words."),
        ("The *X* lamp > Care", "From & for HTML."),
        ("Second", "Last."),
    ]
    assert source[slice(*blocks[0].in_source(6, 17))] == f"very**{line_end}bright"
    assert source[slice(*blocks[5].in_source(0, 10))] == "From &amp; for"


def test_text_and_html_keep_their_headings():
    assert read(
        documents.of_plain_text("Lamp\n====\nIt is\n  bright.\n \nCare\n---\n\n1. Dust.\n2. Dry.")
    ) == [
        ("Lamp", "It is bright."),
        ("Lamp > Care", "1. Dust.\n2. Dry."),
    ]
    page = "<p>None.<h1>Lamp</h1><h2>Care <i>tips</i></h2>Dust.<h2>Bulb</h2><ul><li>E14</ul><h1>Fan<p>Quiet."
    assert read(documents.SPLITTERS[".html"](page)) == [
        ("", "None."),
        ("Lamp > Care tips", "Dust."),
        ("Lamp > Bulb", "E14"),
        ("Fan", "Quiet."),
    ]


@pytest.mark.parametrize(
    ("ending", "source"),
    [
        (".md", "# Zoo\n## Open 9 to 5 ##\n## Parking\nFree.\n## Bye"),
        (".txt", "Zoo\n===\n\nOpen 9 to 5\n---\n\nParking\n---\nFree.\n\nBye\n---"),
        (".html", "<h1>Zoo</h1><h2>Open 9 to 5</h2><h2>Parking</h2><p>Free.<h2>Bye</h2>"),
    ],
)
def test_a_heading_with_nothing_under_it_can_be_found(ending, source):
    expected = [("Zoo", "Open 9 to 5"), ("Zoo > Parking", "Free."), ("Zoo", "Bye")]
    assert read(documents.SPLITTERS[ending](source)) == expected


@pytest.mark.parametrize("ending", [".txt", ".md", ".html"])
def test_every_word_is_in_one_passage_and_leads_back_to_its_place(ending):
    chance = random.Random(0)
    for _ in range(20):
        words = [f"w{number}é😀" + chance.choice(["", "", "."]) for number in range(chance.randrange(1, 500))]
        source = "".join(
            word + chance.choices([" ", "\n", "\r\n", "  ", "\n\n"], [99, 9, 9, 9, 1])[0] for word in words
        )
        cut = passages.of_blocks("a", documents.SPLITTERS[ending](source), "")
        assert "".join("".join(passage.text.split()) for passage in cut) == "".join(words)
        for passage in cut:
            block = passage.as_block()
            assert len(passage.text.split()) <= passages.MAX_WORDS
            assert all(
                source[block.starts[n] : block.ends[n]] == c for n, c in enumerate(block.text) if c.strip()
            )


@pytest.mark.parametrize("piece", ["[", "](", "*", "> ", "-", " ", "a\n", "`", "=\n", "|---", "中"])
def test_time_grows_with_the_length_alone(piece):
    began = time.process_time()
    for ending in (".md", ".txt"):
        passages.of_blocks("a", documents.SPLITTERS[ending](piece * 30_000 + "end"), "")
    assert time.process_time() - began < 10  # a quadratic pattern would take minutes


def corpus_at(path, *more):
    return task_for("task=retrieve", f"data.corpus={path}", *more).corpus()


def test_links_and_other_files_are_named_and_not_read(tmp_path, caplog):
    folder, outside = tmp_path / "docs", tmp_path / "outside"
    for each in (folder / "deep", outside):
        each.mkdir(parents=True)
    (outside / "secret.txt").write_text("A secret.")
    (folder / "deep/a b.TXT").write_text("\ufeffKept.")
    (folder / "plan.pdf").write_bytes(b"%PDF")
    (folder / "empty.md").touch()
    (folder / "file.txt").symlink_to(outside / "secret.txt")
    (folder / "folder").symlink_to(outside)
    os.mkfifo(folder / "pipe.txt")
    corpus = corpus_at(folder)
    assert [passage[:3] for passage in corpus.passages] == [("deep/a b.TXT", "a b", "Kept.")]
    assert "left out 4 of 6 files" in caplog.text
    assert "'file.txt', 'folder', 'pipe.txt', 'plan.pdf'" in caplog.text
    assert "have no text: 'empty.md'" in caplog.text
    spellings = [
        "a b.TXT",
        "./deep/a b.TXT",
        "docs\\deep\\a b.TXT",
        f"{folder}/deep/a b.TXT",
        "deep/a%20b.TXT",
    ]
    assert set(map(corpus.named, spellings)) == {"deep/a b.TXT"}


def test_what_cannot_be_searched_says_why(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_bytes("Café.\n\nTea.".encode("cp1252"))
    with pytest.raises(UserError, match=r"a\.txt, line 1: .* data\.encoding=cp1252"):
        corpus_at(tmp_path)
    assert corpus_at(tmp_path, "data.encoding=cp1252").passages[0].text == "Café."
    for content, message in {
        "id,text\n1,a\n1,b\n": "line 3: each document needs an id of its own",
        "key,body\n1,a\n": "has a header, and is read from the columns 'id', 'title', 'text'",
    }.items():
        (tmp_path / "table.csv").write_text(content)
        with pytest.raises(UserError, match=message):
            corpus_at(tmp_path / "table.csv")
    (tmp_path / "table.csv").write_text("key,text\n1,a\n2,b\n")
    assert corpus_at(tmp_path / "table.csv").documents == [
        "row-2",
        "row-1",
    ]  # so that no key matches by chance
    monkeypatch.setattr(corpus_files, "MAX_PASSAGES", 1)
    with pytest.raises(UserError, match="more than the limit of 1 passages"):
        corpus_at(tmp_path, "data.encoding=latin-1")
