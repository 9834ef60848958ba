"""A run's page, put together from summary.json and the run's folder."""

import csv
import functools
import itertools
import operator
from collections.abc import Iterable
from typing import TypeVar

from fedpriv.core import files
from fedpriv.core.console import isolated
from fedpriv.core.files import Json
from fedpriv.core.progress import notify
from fedpriv.core.settings.overrides import literal
from fedpriv.core.settings.run import ReportSettings
from fedpriv.core.stored.run import SavedRun
from fedpriv.report.disclosure import HIDDEN_TITLE, explain, shareable
from fedpriv.report.findings import assumptions, caveats, proven_tradeoff, tested
from fedpriv.report.run import figures, tables
from fedpriv.report.run.verdict import coverage, verdict_of
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.page import Page, Section
from fedpriv.report.toolkit.table import Column, Table
from fedpriv.runs import bounds

Item = TypeVar("Item")

_FEWEST_FIGURES = 3
_MOST_PERSONAL_LINES = 200
_MECHANISMS = {
    "dp_sgd": "noise in every step (DP-SGD)",
    "gaussian": "noise on every update",
    "sparse": "partial updates without noise",
    "none": "no noise",
}
_AGGREGATIONS = {"secure": "secure aggregation", "ckks": "encrypted aggregation"}


def run_page(run: SavedRun, summary: Json, settings: ReportSettings) -> Page:
    """Call this within `style.styled`."""
    summary = shareable(run, summary)
    tradeoff = proven_tradeoff(run, summary)
    utility = present([figures.learning_curve(summary), figures.utility_by_region(summary)])
    spending = present([figures.epsilon_curves(run, summary)])
    attacks = present([figures.roc(summary, tradeoff), figures.reconstruction(summary)])
    charts = [*utility, *spending, *attacks]
    if len(charts) < _FEWEST_FIGURES:
        charts.append(figures.region_sizes(summary))
    if len(charts) < _FEWEST_FIGURES:
        charts += figures.participation(run)
    privacy = summary["privacy"]
    facts = coverage(privacy) if privacy["epsilon"] is not None else []
    facts = facts or [("Covered", "Nothing: this run has no guarantee.")]
    accounting = tables.accounting_table(summary) if spending else None
    sections = [
        Section("What the guarantee covers", facts=facts, notes=caveats(run, summary)),
        Section(HIDDEN_TITLE, notes=explain(summary)),
        Section("The evidence", charts=charts),
        Section(
            "The numbers",
            tables=[tables.regions_table(summary), *tables.main_tables(summary)],
        ),
        Section("What the attackers knew", notes=assumptions(summary)),
        Section(
            "For checking",
            tables=present([accounting, tables.controls_table(summary)]),
            folded=[
                *tables.detail_tables(summary),
                *present([tables.rounds_table(summary)]),
            ],
        ),
        _repeating(run, summary),
    ]
    verdict = verdict_of(
        summary, b.to_dict() if tradeoff and (b := bounds.bound(tradeoff)) else None
    )
    personal = _personal_rows(run, summary) if settings.show_rows else None
    title = f"Privacy report: {table_name(run)}"
    return Page(title, _subtitle(run, summary), verdict, sections, personal)


def present(items: Iterable[Item | None]) -> list[Item]:
    return [item for item in items if item is not None]


def table_name(run: SavedRun) -> str:
    dataset = run.settings.dataset
    return isolated(dataset.path.rstrip("/").rpartition("/")[2] if dataset.path else dataset.name)


def _subtitle(run: SavedRun, summary: Json) -> str:
    dataset, training = summary["dataset"], summary["training"]
    mechanism = summary["privacy"]["mechanism"]
    noisy = any(plan.noise_multiplier for plan in run.recipe.regions)
    protection = [
        _MECHANISMS[mechanism if noisy or mechanism == "sparse" else "none"],
        *present([_AGGREGATIONS.get(training["aggregation"])]),
    ]
    regions = numbers.several(len(dataset["regions"]), "region")
    return (
        f"A {run.manifest.origin} of {run.manifest.created[:10]}: "
        f"{numbers.count(dataset['rows'])} records in {regions}, "
        f"{numbers.several(training['rounds'], 'round')}, {numbers.listing(protection)}."
    )


def _repeating(run: SavedRun, summary: Json) -> Section:
    manifest, training = run.manifest, summary["training"]
    text = "This command trains the same run again."
    if manifest.origin == "deployment":
        text = "This command simulates the same training. The deployment's records stay at home."
    elif run.settings.randomness == "secure":
        text = "This command repeats the training with fresh noise, and spends the budget again."
    if later := [name for name in summary["attacks"] if name not in run.settings.attacks]:
        text += f" Added afterwards with `fedpriv attack`: {numbers.listing(later)}."
    facts = [
        (
            "Training",
            f"Learning rate {training['learning_rate']:g}, batches of {training['batch_size']}, "
            f"{numbers.count(run.recipe.architecture.size)} weights.",
        ),
        ("Data fingerprint", summary["dataset"]["fingerprint"]),
        ("Versions", ", ".join(f"{name} {each}" for name, each in manifest.versions.items())),
    ]
    content = run.settings.replace(out=None).to_full_dict()
    rows = [
        [key, literal(functools.reduce(operator.getitem, key.split("."), content))]
        for key in run.settings.dotted_fields()
    ]
    columns = (Column("setting", "Setting"), Column("value", "Value"))
    note = "A null is chosen from public sizes, or not used."
    settings = Table("settings", "All settings", columns, rows, note)
    return Section("Repeating it", text, facts, summary["command"], folded=[settings])


def _personal_rows(run: SavedRun, summary: Json) -> Table | None:
    path = run.path / "private" / "reconstruction.csv"
    if not path.exists():
        notify("There are no rows to show: `fedpriv attack RUN 'attacks=[inversion]'` makes them.")
        return None
    try:
        with path.open(encoding="utf-8", newline="") as file:
            header, *lines = itertools.islice(csv.reader(file), _MOST_PERSONAL_LINES + 1)
    except (ValueError, csv.Error) as error:
        raise files.damaged(path) from error
    if any(len(line) != len(header) for line in lines):
        raise files.damaged(path)
    note = f"The first {len(lines)} lines of private/reconstruction.csv."
    if any(each.result["replay"] for each in tested(summary, "inversion")):
        note += " They were rebuilt in a worst-case replay, not from a saved round."
    title = "Real records, beside those that the attack rebuilt"
    return Table("personal", title, [Column(name, name) for name in header], lines, note)
