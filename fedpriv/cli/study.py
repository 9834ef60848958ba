"""`fedpriv study`, `table` and `train`: declare the data once, and ask questions of it."""

import argparse
import contextlib
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedpriv.cli.arguments import number, parser
from fedpriv.cli.deploy import orderly_stop
from fedpriv.cli.run import carry_out, run_parser
from fedpriv.core.console import say, show_table
from fedpriv.core.errors import FedprivError

if TYPE_CHECKING:
    from fedpriv.store.run import SavedRun
    from fedpriv.study.folder import StudyFolder

_STUDY = """Create a study: a folder with one table, one privacy budget, and every answer.

With the folder alone, show what was asked and what is left. A coordinator's kit is a study too,
whose regions are real nodes."""
_STUDY_EXAMPLES = """
  fedpriv study pay staff.csv --region office --epsilon 3
  fedpriv study pay staff.sav --schema codebook.yaml --weight weight --epsilon 2
  fedpriv study pay months.csv --person staff_no --rows-per-person 12 --epsilon 3
  fedpriv study pay
"""
_TABLE = """Ask a study for counts, shares, totals, means or quantiles, each with a 95% interval.

A question that was asked before costs nothing. One past the budget is refused."""
_TABLE_EXAMPLES = """
  fedpriv table pay gender grade --epsilon 0.5
  fedpriv table pay gender --mean salary --where 'age>=30' --epsilon 0.5
  fedpriv table pay gender grade --and gender office --epsilon 1
  fedpriv table pay gender grade --margin 20 --preview
"""
_TRAIN = "Train a model that predicts one of a study's columns from the others."
_TRAIN_EXAMPLES = """
  fedpriv train pay quit --epsilon 1
  fedpriv train pay salary --epsilon 1 model=additive
"""
_BANDS = 10  # about as many as a table cuts a number into
# Each option of `fedpriv study` that stands for a key of `dataset`.
_ROLES = {
    "region": ("COLUMN", "the column that says where a row belongs"),
    "schema": ("FILE", "the public ranges and categories; without it they are drafted privately"),
    "person": ("COLUMN", "the column that says whose row it is; ε then protects people"),
    "rows_per_person": ("N", "the most rows that one person keeps"),
    "weight": ("COLUMN", "the column of survey weights"),
    "weight_cap": ("X", "a larger weight counts as this"),
}


def study(argv: list[str]) -> None:
    arguments = parser("study", _STUDY, _STUDY_EXAMPLES)
    arguments.add_argument("folder", type=Path, metavar="STUDY")
    arguments.add_argument("file", nargs="?", metavar="FILE", help="all regions' rows")
    arguments.add_argument(
        "settings", nargs="*", metavar="dataset.KEY=VALUE", help="how to read it"
    )
    arguments.add_argument("--epsilon", metavar="E", help="the budget for all questions together")
    arguments.add_argument("--delta", metavar="D", help="the budget's δ (default 1e-5)")
    for key, (name, purpose) in _ROLES.items():
        arguments.add_argument(f"--{key.replace('_', '-')}", metavar=name, help=purpose)
    arguments.add_argument(
        "--drop", action="append", metavar="COLUMN", help="a column to leave out"
    )
    given = arguments.parse_intermixed_args(argv)
    from fedpriv.study import creation

    values = {f"dataset.{key}": getattr(given, key) for key in (*_ROLES, "drop")}
    values = {key: value for key, value in values.items() if value} | _values(given.settings)
    if not (given.file or given.epsilon or given.delta or values):
        return _show(creation.open_study(given.folder))
    if not given.epsilon:
        raise FedprivError("A new study needs a budget.", "Add --epsilon, such as --epsilon 3.")
    from fedpriv.core.settings.overrides import with_values

    for key in values.keys() & {"dataset.rows_per_person", "dataset.weight_cap"}:
        value = number(key.partition(".")[2].replace("_", "-"), str(values[key]))
        values[key] = int(value) if value.is_integer() else value
    delta = number("delta", given.delta) if given.delta else creation.DELTA
    with _in_options():
        values = creation.dataset_values(values | {"dataset.path": given.file})
        dataset, epsilon = with_values({}, values).dataset, number("epsilon", given.epsilon)
        created = creation.create_study(given.folder, None, dataset, epsilon, delta)
    _show(created)
    sizes = {each.name: len(getattr(each, "categories", ())) for each in created.schema.features}
    first = shlex.quote(min(sizes, key=lambda name: sizes[name] or _BANDS))  # of fewest cells
    return say(
        f"Next: fedpriv table {shlex.quote(str(given.folder))} {first} --epsilon {epsilon / 6:.1g}"
    )


def table(argv: list[str]) -> None:
    arguments = parser("table", _TABLE, _TABLE_EXAMPLES)
    arguments.add_argument("folder", type=Path, metavar="STUDY")
    arguments.add_argument("by", nargs="*", metavar="COLUMN", help="to break the rows down by")
    _add_table_options(arguments)
    given = arguments.parse_intermixed_args(argv)
    from fedpriv.jobs.tables.question import table_question
    from fedpriv.report.study import terminal
    from fedpriv.report.study.account import budget_sentence
    from fedpriv.study import creation, tables

    opened = creation.open_study(given.folder)
    question = table_question(
        opened.schema,
        [given.by, *given.more],
        opened.declared.region_column,
        share=given.share,
        total=given.total,
        mean=given.mean,
        median=given.median,
        quantile=given.quantile and (given.quantile[0], number("quantile", given.quantile[1])),
        where=given.where,
        cuts=dict(map(_cut, given.cut)),
        weighted=not given.unweighted,
    )
    texts = {"epsilon": given.epsilon, "margin": given.margin}
    precision = tables.Precision(**{key: number(key, text) for key, text in texts.items() if text})
    if given.preview:
        return terminal.print_preview(tables.preview(opened, question, precision))
    with orderly_stop():
        found = tables.ask_tables(opened, question, precision)
    if given.csv:
        return terminal.print_csv(found)
    for figures in found:
        terminal.print_table(tables.Table(figures, question), opened.schema)
    return say(budget_sentence(opened.account(), like_the_last=True))


def _add_table_options(arguments: argparse.ArgumentParser) -> None:
    cost = arguments.add_argument_group("precision")
    cost.add_argument("--epsilon", metavar="E", help="what the question may cost")
    cost.add_argument("--margin", metavar="M", help="or the widest margin that a figure may have")
    cost.add_argument("--preview", action="store_true", help="show ε and margins; spend nothing")
    figure = arguments.add_argument_group("the figure in each cell (by default a count)")
    figure.add_argument("--share", action="store_true", help="within all but the last COLUMN")
    for name in ("total", "mean", "median"):
        figure.add_argument(f"--{name}", metavar="X", help=f"the {name} of the column X")
    figure.add_argument("--quantile", nargs=2, metavar=("X", "Q"), help="such as salary 0.9")
    figure.add_argument("--unweighted", action="store_true", help="ignore the survey weights")
    lists: dict[str, Any] = {"action": "append", "default": []}
    arguments.add_argument(
        "--where", metavar="CONDITION", help="as grade=a,b or 'age>=30'", **lists
    )
    arguments.add_argument("--cut", metavar="X=A,B", help="where to cut a number", **lists)
    more = "one more table, planned with the first"
    arguments.add_argument("--and", nargs="+", dest="more", metavar="COLUMN", help=more, **lists)
    arguments.add_argument("--csv", action="store_true", help="print the figures as CSV")


def train(argv: list[str]) -> None:
    arguments = run_parser("train", _TRAIN, _TRAIN_EXAMPLES)
    arguments.add_argument("folder", type=Path, metavar="STUDY")
    arguments.add_argument("target", metavar="COLUMN", help="the column to predict")
    arguments.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="as for `fedpriv run`")
    arguments.add_argument("--epsilon", metavar="E", help="what the question may cost")
    given = arguments.parse_intermixed_args(argv)
    from fedpriv.report.study.account import budget_sentence
    from fedpriv.runs.lifecycle import complete
    from fedpriv.study import creation
    from fedpriv.study.models import ask_model

    opened = creation.open_study(given.folder)
    epsilon = number("epsilon", given.epsilon) if given.epsilon else None

    def finish(run: "SavedRun") -> None:
        if run.recipe.charged:
            say(
                "The model's ε below is larger than this question's. It includes the ranges, "
                "categories and sizes that the model uses, which the study has paid for already."
            )
        carry_out(run, work=complete, details=given.details)

    with orderly_stop():
        run = ask_model(opened, given.target, epsilon, _values(given.settings), finish)
    say(f"To use the model: fedpriv predict {shlex.quote(str(run.path))} FILE")
    say(budget_sentence(opened.account(), like_the_last=True))


def _show(opened: "StudyFolder") -> None:
    from fedpriv.datasets.columns import all_features
    from fedpriv.report import trust
    from fedpriv.report.study.account import budget_sentence, question_rows, ranges_sentence
    from fedpriv.report.toolkit import numbers

    account, schema = opened.account(), opened.schema
    names = [
        *filter(None, [opened.declared.region_column]),
        *(f.name for f in all_features(schema)),
    ]
    say(f"The columns of {opened.path}: {', '.join(names)}.")
    if opened.declared.drafts and (ranges := ranges_sentence(schema)):
        say(ranges)
    most = numbers.several(schema.rows_per_person, "row")
    unit = f"a person with up to {most}" if schema.person else "one record"
    say(f"ε protects {unit}, at δ = {account.budget.delta:g}.")
    say(
        "Its regions are real nodes, whose own ledgers have the last word."
        if opened.kit
        else trust.CURATOR
    )
    if rows := question_rows(account):
        cells = [
            [
                f"{r.number}. {r.question}",
                numbers.epsilon(round(r.epsilon, 9)),
                f"{r.of_budget:.1%}",
            ]
            for r in rows
        ]
        show_table(["Question", "ε by itself", "Of the budget"], cells)
        say("The percentages add up. The questions' ε do not: together they cost less.")
    say(budget_sentence(account))
    if opened.kit and account.colluders:
        say(trust.shared_noise(account.colluders, account.spent_without_aggregation))


def _values(words: Sequence[str]) -> dict[str, Any]:
    """Return KEY=VALUE words as Hydra reads them."""
    if not words:
        return {}
    from fedpriv.cli.config import normalised, parse

    if bare := [word for word in words if "=" not in word]:
        raise FedprivError(
            f"{bare[0]} is one word too many.", "Put quotes around a name with spaces."
        )
    parsed = [parse(word) for word in normalised(words)]
    return {each.key_or_group: each.value() for each in parsed}


def _cut(text: str) -> tuple[str, list[str]]:
    column, _, points = text.rpartition("=")
    if not column:
        raise FedprivError(f"--cut cannot be {text}.", "Write it as in --cut age=30,45,60.")
    return column, points.split(",")


@contextlib.contextmanager
def _in_options() -> Iterator[None]:
    """Word a refusal with this command's options, where it names the keys that they stand for."""

    def worded(text: str) -> str:
        text = re.sub(
            r"'dataset\.drop=\[(.*?)\]'",
            lambda found: " ".join(f"--drop {shlex.quote(n)}" for n in found[1].split(",")),
            text,
        )
        return re.sub(
            rf"dataset\.({'|'.join(_ROLES)}|drop)\b(=?)",
            lambda found: f"--{found[1].replace('_', '-')}{' ' * bool(found[2])}",
            text.replace(" (`schema` in Python)", ""),
        )

    try:
        yield
    except FedprivError as error:
        raise FedprivError(worded(error.cause), worded(error.fix)) from error
