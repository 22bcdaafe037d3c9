"""One HTML file that needs nothing else. The templates escape every value."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from experiments.tasks.findings import Case, Chart, Section, shortened


class CopiedCommand(NamedTuple):
    """A line in a page's lead, with a button that copies it."""

    text: str


class Link(NamedTuple):
    """A cell of a table."""

    text: str
    address: str


class Strong(NamedTuple):
    """A cell of a table that starts in bold."""

    bold: str
    rest: str


def render(title: str, lead: Sequence[str | CopiedCommand], sections: Sequence[Section]) -> str:
    return filled("page.html", title=title, lead=lead, sections=sections)


def filled(template: str, **values: object) -> str:
    import jinja2

    loader = jinja2.PackageLoader("experiments.pages")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"shown": _shown, "choices": _choices, "drawn": _drawn}
    return environment.get_template(template).render(**values)


def _shown(value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else f"{value:,}" if isinstance(value, int) else shortened(str(value))
    return format(value, ",.2f" if abs(value) >= 10 else ".3g" if 0 < abs(value) < 0.001 else ".4f")


def _choices(cases: Sequence[Case]) -> dict[str, list[tuple[str, int]]]:
    """What the cases can be filtered by, each with its values, the commonest first."""
    return {
        name: Counter(sorted(value for case in cases for value in set(case.groups[name]))).most_common()
        for name in cases[0].groups
    }


def _drawn(chart: Chart) -> str:
    from experiments.pages import charts  # Matplotlib is slow to import

    return charts.as_address(chart)
