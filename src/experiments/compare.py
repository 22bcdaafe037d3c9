"""`python -m experiments.compare FOLDER...`: which settings are better, and which only look it."""

import argparse
from collections.abc import Callable

from experiments.analysis import comparison, reports
from experiments.core import storage
from experiments.core.errors import UserError
from experiments.core.ownership import write_named
from experiments.core.shutdown import exit_with_status

FORMATS = ("json", "csv", "markdown", "latex")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m experiments.compare", description="Compare the runs in some folders."
    )
    parser.add_argument("folders", nargs="*", metavar="FOLDER", help="default: outputs")
    formats = parser.add_mutually_exclusive_group()
    for name in FORMATS:
        formats.add_argument(
            f"--{name}", dest="format", action="store_const", const=name, help=f"print {name}"
        )
    parser.add_argument(
        "--html", nargs="?", const="-", metavar="FILE", help="write a page to FILE, or print it"
    )
    parser.add_argument("--metric", metavar="NAME", help="rank by this metric, and not by each run's own")
    parser.add_argument(
        "--on", metavar="FILE", help="score runs or exports on this labelled file, each against the first"
    )
    parser.add_argument("--table", action="store_true", help="one table, with a column for each data set")
    parser.add_argument("--runs", action="store_true", help="add a column with each row's run folders")
    parser.add_argument("--plot", metavar="FILE", help="also draw learning curves into a .png, .svg or .pdf")
    arguments = parser.parse_intermixed_args()
    if arguments.html and storage.is_folder(arguments.html):  # as in `--html outputs`
        arguments.folders = [arguments.html, *arguments.folders]
        arguments.html = "-"
    if arguments.html and not arguments.html.lower().endswith((".html", ".htm", "-")):
        raise UserError(f"--html {arguments.html}: name a file that ends in .html.")
    arguments.table |= arguments.format == "latex"
    if sum(map(bool, (arguments.on, arguments.plot, arguments.table))) > 1:
        raise UserError("--on, --plot and --table each make a comparison of their own. Choose one.")
    return arguments


def _show(arguments: argparse.Namespace, as_html: Callable[[], str], as_text: Callable[[], str]) -> None:
    if arguments.html and arguments.html != "-":
        write_named(arguments.html, as_html())
    print(as_html() if arguments.html == "-" else as_text())


def main() -> None:
    arguments = _arguments()
    method = f"as_{arguments.format or 'text'}"
    if arguments.on:
        from experiments.modes.on_gold import compare_on

        overrides = [each for each in arguments.folders if "=" in each and not storage.exists(each)]
        models = [each for each in arguments.folders if each not in overrides]
        result = compare_on(arguments.on, models, overrides, arguments.metric)
        _show(arguments, result.as_html, getattr(result, method))
        return
    records = comparison.read_runs(arguments.folders or ["outputs"])
    if arguments.table:
        from experiments.analysis import folder_table, table_formats

        table = folder_table.of_runs(records, arguments.metric)
        place = storage.parent(storage.absolute(arguments.html or "-"))
        as_text = getattr(table_formats, f"as_{arguments.format or 'markdown'}")
        _show(arguments, lambda: table_formats.as_html(table, place), lambda: as_text(table).rstrip())
        return
    tables = comparison.compare(records, arguments.metric)

    def as_html() -> str:
        from experiments.analysis import comparison_page

        return comparison_page.as_html(tables)

    _show(arguments, as_html, lambda: getattr(reports, method)(tables, arguments.runs))
    if arguments.plot:
        from experiments.analysis import plot

        plot.draw(tables, arguments.plot)


if __name__ == "__main__":
    exit_with_status(main)
