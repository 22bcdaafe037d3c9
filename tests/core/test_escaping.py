import csv
import io

import pandas
import pytest

from experiments.core import escaping


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_cell_with_any_line_break_stays_in_its_row(delimiter):
    rows = [[f"one{mark}two", f"last{mark}"] for mark in ("\r", "\n", "\r\n", "\n\r", "\x85", "\u2028")]
    text = escaping.csv_text([["a", "b"], *rows], delimiter)
    assert text.startswith(f"a{delimiter}b\n")
    assert list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))[1:] == rows
    assert pandas.read_csv(io.BytesIO(text.encode()), sep=delimiter).to_numpy().tolist() == rows
