"""A study's guarantee in plain words, and what each question took of it."""

from collections import Counter
from collections.abc import Sequence

from fedpriv.core.console import isolated
from fedpriv.datasets.columns import all_features
from fedpriv.report.release import statements
from fedpriv.report.release.statements import Claims
from fedpriv.report.study.kinds import SHOWN
from fedpriv.report.study.parts import Part
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.table import ReportTable, TableColumn
from fedpriv.study.release import Outcome, StudyFacts

_COMPOSITION = (
    "Each question is a Gaussian release, and they compose by adding μ², even if each was chosen "
    "after seeing the others (Smith and Thakurta, “Fully Adaptive Composition for Gaussian "
    "Differential Privacy”). The δ that thresholds need is set aside first."
)
_FOR_TABLES = "Tables are sums over the records, each of bounded effect, with Gaussian noise."
_FOR_SMALL_GROUPS = "A small group's figures are the least exact. Lost ones are marked."
_UNPUBLISHED: dict[Outcome, str] = {
    "preliminary": "Used by the results",
    "superseded": "Not published: it was answered again, more precisely",
    "unfinished": "Not published: it was not finished",
    "checked again": "Not published: a later check has replaced it",
    "to be mended": "Not published: it found a fault, which a region may have mended since",
    "inconclusive": "Not published: it had too few regions to compare",
}
_MOST_NAMED = 3


def claims_of(facts: StudyFacts, others: Sequence[Part]) -> Claims:
    tables, models = facts.tables, facts.models
    own = [statements.claims_of(model) for model in models]
    parts = ["table", "interval"] * bool(tables) + ["model", "effect", "score"] * bool(models)
    results = numbers.listing([*parts, *_others(facts)])
    mechanisms = [_FOR_TABLES] * bool(tables)
    mechanisms += dict.fromkeys(part.mechanism for part in others)
    mechanisms += [f"Model {number}: {each.mechanisms}" for number, each in enumerate(own, 1)]
    processing = ["Estimates, intervals and printed figures are computed from the noisy sums."]
    usefulness = [(False, "Every figure of a table has its 95% interval.")] * bool(tables)
    small = [(False, _FOR_SMALL_GROUPS)] * bool(tables)
    columns = ", ".join(each.name for each in all_features(facts.schema))
    outside = statements.outside(facts, "the questions", "study")
    return Claims(
        title=_title(facts, others),
        day=facts.last_asked,
        product_type=_product_type(facts),
        description=f"A study of {contents(facts)}: {_asked(facts)}.",
        data=f"{records(facts)} Columns: {columns}.",
        covered=statements.covered(facts, f"Every {results} that is"),
        outside=outside,
        all_spent=_all_spent(facts),
        knows_all_spent=bool(facts.ledgers),
        mechanisms=" ".join(mechanisms),
        composition=_COMPOSITION,
        post_processing=" ".join(
            processing * bool(tables or others) + [statements.POST_PROCESSING] * bool(models)
        ),
        usefulness=_joined([*usefulness, *(each.usefulness for each in own)]),
        small_groups=_joined([*small, *(each.small_groups for each in own)]),
    )


def contents(facts: StudyFacts) -> str:
    counts = {"table": len(facts.tables), **_others(facts), "model": len(facts.models)}
    return numbers.listing([numbers.several(n, noun) for noun, n in counts.items() if n])


def records(facts: StudyFacts) -> str:
    text = "Those of one table, all on one machine."
    if facts.rows:
        text = f"About {numbers.count(float(f'{facts.rows:.3g}'))} records, all on one machine."
    if facts.deployed:
        regions = numbers.several(facts.regions, "region")
        text = f"Those of {regions}, which kept them on their own machines."
    return text + statements.kept_rows(facts.schema)


def spending_table(facts: StudyFacts) -> ReportTable:
    columns = (
        TableColumn("question", "Question"),
        TableColumn("share", "Part of what was spent", numbers.percent, missing="added on top"),
        TableColumn("epsilon", "ε by itself", numbers.epsilon),
        TableColumn("result", "In this release"),
    )
    rows: list[list[object]] = [["All together", 1.0, facts.privacy.epsilon, ""]]
    tables, models, others = 0, 0, Counter[str]()
    for question in facts.questions:
        first, tables = tables + 1, tables + len(question.tables)
        models += question.model is not None
        result = f"Table {first}" if first == tables else f"Tables {first} to {tables}"
        if question.other:
            others[noun := SHOWN[question.other.kind].noun] += 1
            result = f"{noun.capitalize()} {others[noun]}"
        result = _UNPUBLISHED.get(question.outcome, f"Model {models}" if question.model else result)
        rows.append([isolated(question.words), question.fraction, question.epsilon, result])
    note = (
        "The parts add up to the total. The questions' own ε do not: together they cost less than "
        "their sum. Only the total holds for this release."
    )
    title = "All that was asked of the records"
    return ReportTable("questions", title, columns, rows, note, has_total=True)


def _product_type(facts: StudyFacts) -> str:
    """The registry takes one type. Of several, rows are what a reader should know of first."""
    kinds = {each.kind for each in facts.others}
    if "synthesis" in kinds:
        return "Dataset"
    if facts.models and not (facts.tables or "regression" in kinds):
        return "Machine learning model"
    return "Summary statistics"


def _others(facts: StudyFacts) -> Counter[str]:
    return Counter(SHOWN[each.kind].noun for each in facts.others)


def _title(facts: StudyFacts, others: Sequence[Part]) -> str:
    """Name what is predicted or measured, and then what it is broken down by."""
    names = [model.schema.target.column for model in facts.models]
    names += [figures.of for figures, _ in facts.tables if figures.of]
    names += [name for part in others for name in part.columns]
    names += [name for figures, _ in facts.tables for name in figures.by]
    names = list(map(isolated, dict.fromkeys(names)))
    named = names[:_MOST_NAMED] + ["more"] * (len(names) > _MOST_NAMED)
    return f"A study of {numbers.listing(named) or 'the number of records'}"


def _asked(facts: StudyFacts) -> str:
    return "; ".join(each.words for each in facts.questions if each.outcome == "published")


def _all_spent(facts: StudyFacts) -> str:
    text = (
        "ε counts all that this study has asked, published or not. Asking more would raise it, up "
        f"to the study's budget of ε = {facts.budget:g}."
    )
    if not facts.deployed:
        return (
            f"{text} Other studies and runs on the same records are not known here, and add to ε."
        )
    return f"{text} {statements.in_the_ledgers(facts, 'study', 'the last question was answered')}"


def _joined(hazards: list[tuple[bool, str]]) -> tuple[bool, str]:
    return any(open_ for open_, _ in hazards), " ".join(dict.fromkeys(why for _, why in hazards))
