"""A run's page, put together from summary.json and the run's folder."""

import csv
import functools
import itertools
import operator

from fedpriv.attacks.results import Inversion
from fedpriv.core import files
from fedpriv.core.console import isolated
from fedpriv.core.progress import notify
from fedpriv.core.settings.overrides import literal
from fedpriv.report import wording
from fedpriv.report.disclosure import HIDDEN_TITLE, explain
from fedpriv.report.effects.regions import section as regions_section
from fedpriv.report.effects.section import section as effects_section
from fedpriv.report.findings import assumptions, tested
from fedpriv.report.run import figures, tables
from fedpriv.report.run.verdict import caveats, verdict_of
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.page import Page, Section
from fedpriv.report.toolkit.table import ReportTable, TableColumn
from fedpriv.runs.bounds import RunResults
from fedpriv.runs.results import Summary
from fedpriv.store.run import SavedRun

_MOST_PERSONAL_LINES = 200
_MECHANISMS = {
    "dp_sgd": "noise in every step (DP-SGD)",
    "distributed": "noise shared among the regions",
    "gaussian": "noise on every update",
    "sparse": "partial updates without noise",
    "none": "no noise",
}
_AGGREGATIONS = {
    "secure": "secure aggregation",
    "pinned": "masks that hide each region's part from the server",
    "ckks": "encrypted aggregation",
}


def run_page(results: RunResults, show_rows: bool, refuted_in_sweep: bool) -> Page:
    """Return the page. Call this within `style.styled`, on a summary from `shareable`."""
    run, summary = results.run, results.summary
    schema = run.manifest.table_schema
    facts = [("Covered", "Nothing: this run has no guarantee.")]
    if summary.privacy.epsilon is not None:
        facts = wording.coverage(summary.privacy)
    main = [tables.regions_table(summary), *tables.main_tables(summary)]
    checking, details = tables.checking_tables(summary), tables.detail_tables(summary)
    effects = [
        effects_section(results.explanation, schema.inferred),
        regions_section(results.explanation),
    ]
    privacy = [
        Section("What the guarantee covers", facts=facts, notes=caveats(results)),
        Section(HIDDEN_TITLE, notes=explain(summary)),
        Section("The evidence", wording.cases(schema), charts=figures.charts(results)),
    ]
    # An analyst who trains in a study comes for the model, and a researcher for its privacy.
    sections = [
        *(effects + privacy if run.in_a_study else privacy + effects),
        Section("The numbers", tables=main),
        Section("What the attackers knew", notes=assumptions(summary)),
        Section(
            "For checking", "These details are for specialists.", tables=checking, folded=details
        ),
        _repeating(run, summary),
    ]
    verdict = verdict_of(summary, results.bound, refuted_in_sweep)
    personal = _personal_rows(run, summary) if show_rows else None
    title = f"{'Model' if run.in_a_study else 'Privacy'} report: {wording.table_name(run)}"
    return Page(title, _subtitle(run, summary), verdict, sections, personal)


def _subtitle(run: SavedRun, summary: Summary) -> str:
    dataset, training = summary.dataset, summary.training
    mechanism = summary.privacy.mechanism
    noisy = any(plan.noise_multiplier for plan in run.recipe.regions)
    protection = [_MECHANISMS[mechanism if noisy or mechanism == "sparse" else "none"]]
    protection += filter(None, [_AGGREGATIONS.get(training.aggregation)])
    regions = numbers.several(len(dataset.regions), "region")
    predicts = f"The model predicts “{isolated(run.manifest.table_schema.target.column)}”."
    day, records = run.manifest.created[:10], f"{numbers.count(dataset.rows)} records in {regions}"
    if run.in_a_study and run.manifest.origin == "simulation":  # one machine holds all the rows
        return f"{predicts} A study trained it with noise on {day}, on about {records}."
    return (
        f"{predicts} A {run.manifest.origin} of {day}: {records}, "
        f"{numbers.several(training.rounds, 'round')}, {numbers.listing(protection)}."
    )


def _repeating(run: SavedRun, summary: Summary) -> Section:
    manifest, training = run.manifest, summary.training
    text = "This command trains the same run again."
    if manifest.origin == "deployment":
        text = "This command simulates the same training. The deployment's records stay at home."
    elif run.settings.randomness == "secure":
        text = "This command repeats the training with fresh noise, and spends the budget again."
    if later := [name for name in summary.attacks if name not in run.settings.attacks]:
        text += f" Added afterwards with `fedpriv attack`: {numbers.listing(later)}."
    trained = (
        f"Learning rate {training.learning_rate:g}, batches of {training.batch_size:,}, "
        f"{numbers.count(run.recipe.architecture.trained)} weights "
        f"(model={run.recipe.architecture.kind})."
    )
    facts = [("Training", trained), ("Data fingerprint", summary.dataset.fingerprint)]
    facts.append(("Versions", wording.versions(run)))
    content = run.settings.replace(out=None).to_full_dict()
    rows = [
        [key, literal(functools.reduce(operator.getitem, key.split("."), content))]
        for key in run.settings.dotted_fields()
    ]
    columns = (TableColumn("setting", "Setting"), TableColumn("value", "Value"))
    note = "Where the value is null, it was chosen from public sizes, or not used."
    settings = ReportTable("settings", "All settings", columns, rows, note)
    return Section("Repeating it", text, facts, summary.command, folded=[settings])


def _personal_rows(run: SavedRun, summary: Summary) -> ReportTable | None:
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
    if any(each.replay for each in tested(Inversion, summary)):
        note += " They were rebuilt in a worst-case replay, not from a saved round."
    title = "Real records, beside those that the attack rebuilt"
    return ReportTable("personal", title, [TableColumn(name, name) for name in header], lines, note)
