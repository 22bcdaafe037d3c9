"""A small file never takes much time or memory."""

import gzip
import time
import tracemalloc
import zipfile

import openpyxl
import pytest

from experiments import UserError
from experiments.commands import composition
from experiments.readers import tables
from experiments.readers.columns import WantedColumns


def read(path, *overrides):
    return list(
        tables.read(str(path), WantedColumns({"text": ["text"]}), composition.compose(overrides).data)
    )


def workbook(path, stray):
    book = openpyxl.Workbook()
    book.active.title = "Tickets"
    for row in ["text", *(f"row {number}" for number in range(20))]:
        book.active.append([row])
    book.create_sheet("Notes")[stray] = "stray"
    book.active["XFD9000"].number_format = "0.00"  # a style alone takes no room
    book.save(path)
    return path


def test_a_stray_cell_far_away_is_named_and_a_near_one_does_no_harm(tmp_path):
    assert len(read(workbook(tmp_path / "near.xlsx", "Z900"))) == 20
    with pytest.raises(UserError, match=r"sheet 'Notes'.*row 6,000 and column XFD.*limit.*5,000,000"):
        read(workbook(tmp_path / "far.xlsx", "XFD6000"))
    assert len(read(tmp_path / "far.xlsx", "data.sheet=Tickets")) == 20


def test_the_same_holds_for_open_document_sheets(tmp_path):
    cell = '<t:table-cell o:value-type="string"><p>text</p></t:table-cell>'
    rows = (
        f'<t:table-row>{cell}</t:table-row><t:table-row t:number-rows-repeated="5998"/>'
        f'<t:table-row><t:table-cell t:number-columns-repeated="16383"/>{cell}</t:table-row>'
    )
    with zipfile.ZipFile(tmp_path / "far.ods", "w") as archive:
        archive.writestr(
            "content.xml", f'<d xmlns:t="t" xmlns:o="o"><t:table t:name="One">{rows}</t:table></d>'
        )
    with pytest.raises(UserError, match="row 6,000 and column XFD"):
        read(tmp_path / "far.ods")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "start", "filling"),
    [
        ("t.json.gz", b'[{"text": "', b"a"),
        ("t.json.gz", b"[", b" "),
        ("t.xlsx.gz", b"PK", b"\0"),
        ("t.jsonl.gz", b"", b"\n"),
    ],
)
@pytest.mark.heavy
def test_a_megabyte_that_unpacks_to_a_gigabyte_is_refused_against_a_limit(tmp_path, name, start, filling):
    (tmp_path / name).write_bytes(gzip.compress(start) + gzip.compress(filling * 2**23) * 128)
    started = time.process_time()
    if filling != b"\n":  # tracing millions of lines would be slow
        tracemalloc.start()
    with pytest.raises(UserError, match="more than the limit of"):
        read(tmp_path / name)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200e6
    assert time.process_time() - started < 10
