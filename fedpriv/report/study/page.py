"""A study's page, as a statistics office's bulletin: the findings first, and then the guarantee."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np

from fedpriv.core.console import isolated
from fedpriv.core.metrics import METRICS
from fedpriv.report import wording
from fedpriv.report.effects import regions
from fedpriv.report.effects import section as effects
from fedpriv.report.release import page as release
from fedpriv.report.release import statements
from fedpriv.report.release.statements import Claims
from fedpriv.report.study import claims as words
from fedpriv.report.study.cells import LOST, Cells, Place
from fedpriv.report.study.chart import chart
from fedpriv.report.study.finding import finding
from fedpriv.report.study.parts import Part
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.page import Card, Page, Section
from fedpriv.report.toolkit.table import ReportTable, TableColumn, Worded
from fedpriv.runs.release.about import About
from fedpriv.runs.release.facts import ReleaseFacts
from fedpriv.study.release import StudyFacts
from fedpriv.study.tables import Table

WORKBOOK = "tables.xlsx"

_MOST_POINTS, _MOST_CHARTS = 10, 50  # of the tables
_MOST_ACROSS, _MOST_BESIDE_A_CHART, _MOST_UNFOLDED = 12, 3, 30  # columns, columns, and rows
_CELLS_OF_A_TABLE, _CELLS_OF_THE_PAGE = 2000, 30_000
_SHORT_HEADING, _SHORT_NAME = 20, 14  # characters; a name has no space to be wrapped at
_CURATOR = (
    "One machine held all the records, so whoever runs it is a trusted curator: ε protects against "
    "the readers of this release, and not against the curator."
)


def study_page(
    facts: StudyFacts, tables: Sequence[Cells], others: Sequence[Part], claims: Claims, about: About
) -> Page:
    """Return the page. Call this within `style.styled`."""
    most = min(_CELLS_OF_A_TABLE, _CELLS_OF_THE_PAGE // max(len(tables), 1))
    findings = [_table_section(each, most, at < _MOST_CHARTS) for at, each in enumerate(tables)]
    points = [_point(section) for section in findings[:_MOST_POINTS]]
    if more := findings[_MOST_POINTS:]:
        _, text, target = _point(more[0])
        points.append(
            (f"There is more in {numbers.several(len(more), 'other table')}.", text, target)
        )
    for part in others:
        findings += part.sections
        points.append(_point(part.sections[0]))
    for number, model in enumerate(facts.models, 1):
        findings += (own := _model_sections(model, number, facts.tables))
        points.append(_point(own[0]))
    epsilon = numbers.epsilon(facts.privacy.epsilon)
    protects = f"Noise protects the {wording.protected(facts.privacy)} behind all of this"
    fails = wording.if_aggregation_fails(facts.privacy) * facts.deployed
    points.append((f"{protects}, with a total ε of {epsilon}.{fails}", "The guarantee", "#verdict"))
    if tables:
        points.append(
            ("Every table can be downloaded as CSV, or all as Excel.", WORKBOOK, WORKBOOK)
        )
    made = [("The records", words.records(facts))]
    sections = [
        Section("What each question took", tables=[words.spending_table(facts)]),
        Section("About this study", facts=release.publishers_facts(about, made)),
        *release.guarantee_sections(facts, claims),
    ]
    subtitle = f"{words.contents(facts)}, made under differential privacy up to {claims.day}."
    return Page(
        about.name or claims.title,
        subtitle + " This is a draft." * bool(about.lacking),
        release.verdict(facts, about, _cards(facts)),
        sections,
        footer=release.footer(facts, "study"),
        findings=findings,
        main_points=points,
    )


def model_file(number: int) -> str:
    return f"models/model-{number}.onnx"


def _point(section: Section) -> tuple[str, str, str]:
    return section.title, section.label.partition(":")[0], f"#{section.anchor}"


def trust_card(facts: StudyFacts) -> Card:
    trusted = Card("Who is trusted", "One curator", _CURATOR)
    if facts.deployed:
        figure = "Most of the regions" if facts.privacy.colluders else "Each with its own records"
        trusted = Card(trusted.title, figure, f"It holds against: {statements.against(facts)}")
    return trusted


def _cards(facts: StudyFacts) -> list[Card]:
    covers = "One ε covers them together, and all else that the study has asked of the records."
    return [
        release.guarantee_card(facts),
        Card("What it covers", words.contents(facts), covers),
        trust_card(facts),
    ]


def _table_section(cells: Cells, most_cells: int, with_chart: bool) -> Section:
    found, table = finding(cells), _table(cells, most_cells)
    drawn = chart(cells) if with_chart else None
    narrow = bool(drawn and not drawn.is_wide and len(table.columns) <= _MOST_BESIDE_A_CHART)
    is_open = len(table.rows) <= _MOST_UNFOLDED * (2 if narrow else 1)
    notes = list(map(isolated, cells.notes))
    left_out = [
        f"“{label}” of {column.name}"
        for column, shown in zip(cells.columns, cells.shown, strict=True)
        for at, label in enumerate(column.labels)
        if len(shown) < len(column.labels) and at not in shown
    ]
    if left_out:
        why = "as they hold little but noise"
        notes.insert(0, f"Left out here, but in the CSV file, {why}: {numbers.listing(left_out)}.")
    if cells.lost[np.ix_(*cells.shown)].any():
        notes.insert(0, f"A figure marked * {LOST}, so do not quote it.")
    return Section(
        found.sentence,
        found.detail,
        charts=[drawn] if drawn else [],
        tables=[table] * is_open,
        notes=notes,
        folded=[replace(table, title="Show the figures")] * (not is_open),
        anchor=f"finding-{cells.name}",
        label=f"{cells.label}: {cells.title}",
        side_by_side=narrow and is_open,
    )


def _table(cells: Cells, most_cells: int) -> ReportTable:
    """One of several columns runs across, if it has few labels: of shares, only the last may."""
    sizes, last = list(map(len, cells.shown)), len(cells.columns) - 1
    fitting = [at for at, size in enumerate(sizes) if size <= _MOST_ACROSS and last > 0]
    fitting = [at for at in fitting if at == last or cells.figures.statistic != "share"]
    across = min(fitting, key=lambda at: (sizes[at], -at), default=None)
    down = [at for at in range(len(sizes)) if at != across]

    def figure(place: Place, with_interval: bool = True) -> Worded:
        text = cells.figure(place) + "*" * bool(cells.lost[place])
        return Worded(text, cells.interval(place) * with_interval)

    def row(place: Place) -> list[object]:
        labels = [cells.columns[axis].labels[at] for axis, at in zip(down, place, strict=True)]
        if across is None:
            return [*labels, figure(place, with_interval=False), cells.interval(place)]
        own = ((*place[:across], at, *place[across:]) for at in cells.shown[across])
        return [*labels, *map(figure, own)]

    headings, note, width = [cells.measure, "95% interval"], "", 1
    if across is not None:
        column, width = cells.columns[across], sizes[across]
        headings = [column.labels[at] for at in cells.shown[across]]
        if len(column.name) <= min(_SHORT_NAME, _SHORT_HEADING - max(map(len, headings))):
            headings = [f"{column.name}: {label}" for label in headings]
        note = f"Each value of {column.name} has a column. The small figures are 95% intervals."
    columns = [TableColumn("", cells.columns[at].name) for at in down]
    columns += [TableColumn("", heading, repr) for heading in headings]
    places = product(*(cells.shown[at] for at in down))
    rows = list(map(row, islice(places, max(most_cells // width, 1))))
    if len(rows) * width < math.prod(sizes):
        note += f" These are the first {len(rows):,} rows. The file has them all:"
    return ReportTable(cells.name, cells.title, columns, rows, note.strip())


def _model_sections(model: ReleaseFacts, number: int, tables: Sequence[Table]) -> list[Section]:
    name, target = f"model-{number}", f"“{isolated(model.schema.target.column)}”"
    used = numbers.several(len(model.schema.features), "other column")
    made = [
        ("Predicts", f"{statements.predicts(model)}, from {used}."),
        ("Trained on", f"About {numbers.count(model.rows)} records."),
        ("The model", f"{model_file(number)}: {statements.MODELS[model.kind]}."),
    ]
    drives = effects.section(model.explanation)
    sections = [
        Section(
            _how_well(model, target),
            release.achieves_card(model).text,
            facts=made,
            anchor=f"finding-{name}",
            label=f"Model {number}: Predicting {target}",
        ),
        release.how_well(model),
        replace(drives, folded=[release.inputs_table(model)]),
    ]
    # The model's own counts by region are far noisier than a table's, and would contradict it.
    if not any(_gives_by_region(table, model.schema.target.column) for table in tables):
        sections.append(regions.section(model.explanation))

    def named(own: Sequence[ReportTable]) -> list[ReportTable]:
        return [replace(each, name=f"{name}-{each.name}") for each in own]

    return [
        replace(
            each,
            charts=[replace(own, name=f"{name}-{own.name}") for own in each.charts],
            tables=named(each.tables),
            folded=named(each.folded),
        )
        for each in sections
    ]


def _gives_by_region(table: Table, target: str) -> bool:
    """Whether the table gives that column by region alone, for all rows."""
    figures, question = table
    columns = {*figures.by, *filter(None, [figures.of])}
    return columns == {question.region_column, target} and not question.filters


def _how_well(model: ReleaseFacts, target: str) -> str:
    """Say what a score means, where a few words can. A model that beats no guess is called so."""
    utility = model.utility
    if not utility or not utility.estimate(utility.metric):
        return f"A model predicts {target}, and how well is not known."
    # With a rare answer, a model can rank well and still be right no more often than a guess.
    for metric in (utility.metric, "auc"):
        if found := utility.estimate(metric):
            blind, (low, high) = utility.constant_of(metric), found.ends
            if blind is None or (low > blind if METRICS[metric].sign > 0 else high < blind):
                break
    else:
        return f"A model of {target} is not clearly better than a blind guess."
    score, classes = numbers.in_hundred(found.value), model.schema.classes
    if metric == "accuracy":
        against = "" if blind is None else f", where a blind guess gets {numbers.in_hundred(blind)}"
        return f"A model predicts {target} rightly for {score} of 100 records{against}."
    if metric == "auc" and len(classes) == 2:
        return (
            f"A model tells a record whose {target} is “{isolated(classes[1])}” from one where it "
            f"is not in {score} of 100 pairs. A coin gets 50."
        )
    if metric == "r2":
        return f"A model accounts for {found.value:.0%} of the variation in {target}."
    return f"A model predicts {target} with {wording.scored(metric, found.value)}."
