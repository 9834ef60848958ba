"""report.html: what a page and its verdict consist of, and how it and its files are written."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import jinja2
from markupsafe import Markup, escape

from fedpriv.core import files
from fedpriv.core.console import printable, unfenced
from fedpriv.core.errors import FedprivError
from fedpriv.report.toolkit.table import ReportTable

if TYPE_CHECKING:
    from fedpriv.report.toolkit.style import Chart

FIGURE_KINDS = ("svg", "png", "pdf")

_EDITION = '<meta name="fedpriv-page" content="2">'
# The files that hiding can leave out of a report. An older copy of one would show what is hidden.
_OPTIONAL = re.compile(
    "learning|utility_by_region|roc|rounds|controls|sweep|(membership|inversion|attribute)_by_.+"
    "|(accuracy|attack|epsilon)_by_(noise|epsilon|setting)|frontier_(server|region|model|costs)"
    "|effect_[0-9]|offices|calibration|scores|groups(_[0-9]+)?|reconstruction(_batch|_steps|_noise)?|paper_(attacks|(table|figure)_[0-9])"
)

Tone = Literal["bounded", "warning", "alarm"]


@dataclass(frozen=True)
class Card:
    title: str
    figure: str
    text: str


@dataclass(frozen=True)
class Exposure:
    """What one observer can learn, in three kinds of statement that are never mixed."""

    observer: str
    sees: str
    proven: Sequence[str]
    measured: Sequence[str]
    untested: Sequence[str]
    limit: float | None = None  # the fraction of members that no attack can exceed
    found: float | None = None  # the fraction that the strongest attack found
    leaks: bool = False  # whether any attack did better than guessing


@dataclass(frozen=True)
class Verdict:
    """No tone means safe: "bounded" says that a limit is proven, and people must judge it."""

    tone: Tone
    headline: str
    remarks: Sequence[str]
    cards: Sequence[Card]
    exposures: Sequence[Exposure]


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    facts: Sequence[tuple[str, str]] = ()
    command: str = ""
    charts: Sequence["Chart"] = ()
    tables: Sequence[ReportTable] = ()
    notes: Sequence[str] = ()
    folded: Sequence[ReportTable] = ()  # long tables, which open on a click
    anchor: str = ""  # for links to it; never the user's text
    label: str = ""  # a line above a title that is a finding, such as "Table 1: Count by age"
    side_by_side: bool = False  # whether its one chart and its one table are both narrow

    def __bool__(self) -> bool:
        return any((self.facts, self.command, self.charts, self.tables, self.notes, self.folded))


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    verdict: Verdict
    sections: Sequence[Section]
    personal: ReportTable | None = None  # people's rows, which go in the page and in no other file
    footer: str = ""  # in place of a report's own
    # A bulletin leads with these. Its main points link to them, and the verdict follows them.
    findings: Sequence[Section] = ()
    main_points: Sequence[
        tuple[str, str, str]
    ] = ()  # each a sentence, a link's text and its target


def write_page(path: Path, page: Page, kinds: Sequence[str]) -> None:
    """Write the page, tables/NAME.csv, and figures/NAME.KIND for SVG and each of `kinds`."""
    folder = path.parent
    for older in (*folder.glob("figures/*"), *folder.glob("tables/*")):
        if _OPTIONAL.fullmatch(older.stem) and older.suffix[1:] in (*FIGURE_KINDS, "csv"):
            _remove(older)
    drawings = {
        chart.name: _data_address("image/svg+xml", write_chart(folder, chart, kinds))
        for section in page.sections
        for chart in section.charts
    }
    downloads = {
        table.name: _data_address("text/csv", table.write_csv(folder).read_bytes())
        for section in page.sections
        for table in (*section.tables, *section.folded)
    }
    html = _render(page, drawings, downloads)
    files.write_atomically(path, html, private=page.personal is not None)


def standalone(page: Page, downloads: dict[str, str] | None = None) -> bytes:
    """Return the page, and write no file beside it. `downloads` has the tables' addresses."""
    charts = (chart for section in (*page.findings, *page.sections) for chart in section.charts)
    drawings = {each.name: _data_address("image/svg+xml", each.render("svg")) for each in charts}
    return _render(page, drawings, downloads or {})


def _render(page: Page, drawings: dict[str, str], downloads: dict[str, str]) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fedpriv.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"commands": _commands, "unfenced": unfenced}
    html = environment.get_template("page.html.j2").render(
        page=page,
        sections=list(filter(None, page.sections)),
        drawings=drawings,
        downloads=downloads,
        edition=Markup(_EDITION),
    )
    return printable(html).encode(errors="replace")


def write_chart(folder: Path, chart: "Chart", kinds: Sequence[str]) -> bytes:
    """Write the figure and return its SVG. A file of another kind may be stale, and is removed."""
    drawn = {kind: chart.render(kind) for kind in dict.fromkeys(("svg", *kinds))}
    for kind in FIGURE_KINDS:
        path = folder / "figures" / f"{chart.name}.{kind}"
        if kind in drawn:
            files.write_atomically(path, drawn[kind])
        else:
            _remove(path)
    return drawn["svg"]


def is_outdated(path: Path) -> bool:
    """Whether there is a page, written by a fedpriv that showed the scores of small groups."""
    return path.exists() and _EDITION.encode() not in path.read_bytes()


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise FedprivError(
            f"Cannot write over {path}: {error.strerror}.", "Check the folder's permissions."
        ) from error


def _data_address(media_type: str, content: bytes) -> str:
    """As an image, an SVG can run no script and load nothing."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _commands(text: str) -> Markup:
    """Escape the text, and set the fedpriv commands and attacks in it as code."""
    return Markup(re.sub(r"`(fedpriv [^`]*|[a-z_]+)`", r"<code>\1</code>", str(escape(text))))
