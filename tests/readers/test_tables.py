import csv
import gzip
import io
import json
import tarfile
import zipfile

import openpyxl
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from experiments import UserError
from experiments.commands import composition
from experiments.readers import archives, tables, text
from experiments.readers.columns import WantedColumns

COLUMNS = WantedColumns({"text": ["body"], "label": ["team"]})
DATA = composition.compose([]).data

awkward = st.sampled_from(
    [
        "NA",
        "null",
        "None",
        "007",
        "1.10",
        "nan",
        "${x}",
        "1e5",
        'a "b"',
        '"q"',
        "a,b;c",
        "x\ny",
        "é寿\u2028司",
    ]
)
words = st.text("abc é,;\"'\n\t|\\#", min_size=1, max_size=12).map(str.strip).filter(bool)
rows_of_text = st.lists(st.tuples(awkward | words, awkward | words), min_size=1, max_size=6)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=120)


def read(path, data=DATA, columns=COLUMNS):
    return [tuple(row.cells.values()) for row in tables.read(str(path), columns, data)]


def saved(folder, name, content):
    content = content.encode() if isinstance(content, str) else content
    (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder / name


@seeded
@given(
    rows=rows_of_text,
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    header=st.sampled_from([["id", "body", "team"], ["ID", " Body ", "TEAM"]]),
    above=st.sampled_from([[], [["Tickets, May"], []], [["Export", "", ""]]]),
    mark=st.sampled_from(["", "\ufeff"]),
    blank=st.sampled_from([[], [[]], [["", "", ""]]]),
    name=st.sampled_from(["t.csv", "t.tsv", "T.CSV", "t.csv.gz"]),
)
def test_any_delimited_table_reads_back_the_same(
    tmp_path_factory, rows, delimiter, ending, quoting, header, above, mark, blank, name
):
    buffer = io.StringIO()
    body = [
        line
        for index, row in enumerate(rows)
        for line in ([index, *(cell.replace("\n", ending) for cell in row)], *blank)
    ]
    csv.writer(buffer, delimiter=delimiter, lineterminator=ending, quoting=quoting).writerows(
        [*above, header, *body]
    )
    assert read(saved(tmp_path_factory.getbasetemp(), name, mark + buffer.getvalue())) == rows


@seeded
@given(
    rows=rows_of_text,
    kind=st.sampled_from(["jsonl", "json", "parquet", "xlsx"]),
    zipped=st.booleans(),
    indent=st.sampled_from([None, 2]),
)
def test_any_other_table_reads_back_the_same(tmp_path_factory, rows, kind, zipped, indent):
    records, buffer = [{"Team": label, "body": body, "n": 1} for body, label in rows], io.BytesIO()
    if kind == "parquet":
        parquet.write_table(pyarrow.Table.from_pylist(records), buffer)
    elif kind == "xlsx":
        workbook = openpyxl.Workbook()
        for row in (["A title"], [], ["body", "Team "], *rows):
            workbook.active.append(row)
        workbook.save(buffer)
    else:
        content = (
            json.dumps(records, indent=indent) if kind == "json" else "\r\n\n".join(map(json.dumps, records))
        )
        buffer.write(content.encode("utf-8-sig"))
    assert (
        read(saved(tmp_path_factory.getbasetemp(), f"t.{kind}" + ".gz" * zipped, buffer.getvalue())) == rows
    )


def test_quotes_in_a_raw_tab_separated_file_are_text(tmp_path):
    rows = [('"Wait, she said', "a"), ('and left."', "b"), ('"Hello"', "a"), ('a 6" nail', "b")]
    assert read(saved(tmp_path, "t.tsv", "body\tteam\n" + "".join(f"{a}\t{b}\n" for a, b in rows))) == rows


def test_a_stray_nul_is_text(tmp_path):
    assert read(saved(tmp_path, "t.csv", "body,team\na\0,b\n")) == [("a\0", "b")]


def test_a_lone_column_keeps_its_commas_and_its_empty_rows(tmp_path):
    path = saved(tmp_path, "t.csv", 'body\none, two\n\n"three"\n\n\n')
    assert read(path, columns=WantedColumns({"text": ["body"]})) == [("one, two",), ("",), ("three",)]


def test_another_encoding_is_read_when_it_is_named(tmp_path):
    for encoding in ("cp1252", "utf-16"):
        path = saved(tmp_path, "t.csv", "body,team\ncafé,a\n".encode(encoding))
        assert read(path, composition.compose([f"data.encoding={encoding}"]).data) == [("café", "a")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "t.csv",
            "Report\nsubject;group\na;b\n",
            "line 2: there is no column 'body', 'team'. The columns.*\n  'subject'.*\n  'group'",
        ),
        ("t.csv", "body,team\na,b\none, two,c\n", "line 3: 3 fields, but the header has 2"),
        ("t.csv", 'body,team\na,b\n"open,c\nd,e\n', "line 3: a double quote is not closed"),
        ("t.csv", "body,Team,TEAM \na,b,c\n", "line 1: 2 columns are called 'team'"),
        (
            "t.csv",
            b"body,team\n" + b"a,b\n" * 5000 + b"caf\xe9,a\n",
            r"line 5002: this is not utf-8.*data\.encoding",
        ),
        ("t.csv", "body,team\na,b\n".encode("utf-16-le"), r"data\.encoding=utf-16"),
        ("t.csv", "", "the file is empty"),
        ("t.tsv", 'body\tteam\n"a\tx\nb"\ty\n', r"line 2: .*data\.quoted"),
        ("t.jsonl", '{"body": "a", "team": "b"}\n{"body": oops}\n', "line 2: not valid JSON"),
        ("t.jsonl", '{"text": "a", "team": "b"}\n', "no column 'body'. The columns.*\n  'text'.*\n  'team'"),
        ("t.jsonl", '{"body": "\\ud83d", "team": "b"}\n', "half of a character"),
        ("t.json", '[\n{"body": "a", "team": "b"},\n7]', "line 3: each record must be a JSON object"),
        ("t.json", '[{"body": "a", "team": "b"}', "not valid JSON"),
        ("t.jsonl", '{"x": ' + "[" * 150 + "]" * 150 + "}", "nested deeper than the limit of 100"),
        ("t.json", "[" * 100_000, "nested deeper than the limit of 100"),
        ("t.xlsx", "not a workbook", "cannot be read as a workbook"),
        ("t.parquet", "not parquet", "cannot be read as Parquet"),
        ("t.pkl", "\x80\x04\0\0", "cannot tell the format"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_ambiguous_or_broken_names_file_line_and_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(saved(tmp_path, name, content))


def test_a_record_past_the_limit_and_a_cut_off_gzip_are_refused(tmp_path, monkeypatch):
    whole = gzip.compress(("body,team\n" + "".join(f"text {n},b\n" for n in range(9000))).encode())
    (tmp_path / "t.csv.gz").write_bytes(whole[:-500])
    with pytest.raises(UserError, match=r"line \d{4}: the gzip data is cut off"):
        read(tmp_path / "t.csv.gz")
    monkeypatch.setattr(text, "MAX_RECORD_CHARACTERS", 100)
    with pytest.raises(UserError, match="line 2: a record is longer than the limit"):
        read(saved(tmp_path, "t.csv", "body,team\n" + "x" * 200 + ",b\n"))


def test_archives_never_write_outside_the_cache(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../../../../escaped.txt", "x")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("../../../../escaped.txt"))
    cache = tmp_path / "cache"
    archives.unpacked(str(tmp_path / "a.zip"), str(cache))
    with pytest.raises(UserError, match="refused"):
        archives.unpacked(str(tmp_path / "a.tar"), str(cache))
    assert [path.parent.name for path in tmp_path.rglob("escaped.txt")] == ["content"]
