"""The section on a model's effects: its words, and its tables."""

from fedpriv.core.console import isolated
from fedpriv.datasets.encoding import MISSING, OTHER
from fedpriv.models.explanation.result import Explanation, FeatureEffect
from fedpriv.report.effects.choice import MOST_OUTCOMES, Shown
from fedpriv.report.effects.figures import figure_of
from fedpriv.report.effects.units import Units
from fedpriv.report.toolkit.page import Section
from fedpriv.report.toolkit.style import Chart
from fedpriv.report.toolkit.table import ReportTable, TableColumn

TITLE = "What drives the predictions"

_IN_A_SECTION, _MOST_DRAWN = 4, 24  # features


def section(found: Explanation | None, inferred: bool = False) -> Section:
    """Return the section. Call this within `style.styled`."""
    if found is None:
        return Section("")
    text = introduction(found)
    if inferred and any(each.kind == "category" for each in found.features):
        found = found.replace(features=[_numbered(each) for each in found.features])
        text += " Categories are numbered: an inferred schema may list a value that one person has."
    leading = enumerate((Shown(found, each) for each in found.features[:_IN_A_SECTION]), 1)
    charts = [
        Chart(f"effect_{number}", _title(shown), caption(shown), figure_of([shown]))
        for number, shown in leading
    ]
    return Section(TITLE, text, charts=charts, tables=[importance_table(found)])


def overview(found: Explanation) -> Chart:
    features = [Shown(found, each) for each in found.features[:_MOST_DRAWN]]
    return Chart("effects", TITLE, caption(features[0]), figure_of(features))


def introduction(found: Explanation) -> str:
    name, kind = f"“{isolated(found.outcomes[0])}”", Units.of(found).kind
    text = f"An effect is how far one value moves the predicted {name} from the average record's"
    if len(found.outcomes) > 1:
        text = (
            "An effect is how far one value moves the odds of an answer from the average "
            "record's, against the average answer: ×2 doubles them, and ×0.5 halves them."
        )
    elif kind == "odds":
        text = (
            f"An effect is how far one value moves the odds of {name} from the average record's: "
            "×2 doubles them, and ×0.5 halves them. A chance of 20% is odds of 1 to 4, and twice "
            "those odds are a chance of 33%."
        )
    else:
        text += ", in percent." if kind == "percent" else ", in that column's own units."
    text += f" {found.method}"
    if found.model != "additive":
        text += (
            f" Features also act in combination, which makes up {found.interactions:.0%} of the "
            "variation in the predictions and is not shown."
        )
    return (
        f"{text} Effects describe this model. They show no cause, and how sure they are is not "
        "known, so do not quote them as statistics of the population."
    )


def caption(shown: Shown) -> str:
    """Return the feature's largest contrast in a sentence, and what its figure leaves out."""
    feature, found = shown.feature, shown.found
    text = "Its common values hardly differ, or only one is common."
    if len(shown.bins) < 2:
        text = "Nearly all records have the same value, so there is none to compare it with."
    elif shown.extremes:
        outcome, highest, lowest = shown.extremes
        units, effects = Units.of(found), feature.effects[outcome]
        name = f"“{isolated(found.outcomes[outcome])}”"
        name += ", against the average answer," * (len(found.outcomes) > 1)
        subject = f"odds of {name} are" if units.kind == "odds" else f"{name} is"
        gap, than = units.gap(effects[highest], effects[lowest])
        text = (
            f"With all else equal, the predicted {subject} {gap} where {isolated(feature.name)} "
            f"is {shown.value(highest, True)} {than} where it is {shown.value(lowest, True)}."
        )
    listed = {at for at, label in enumerate(feature.labels) if label not in (OTHER, MISSING)}
    if feature.kind == "category" and (left_out := len(listed - set(shown.bins))):
        why = "rarer" if shown.knows_fractions else "weaker"
        text += f" Not drawn: {left_out:,} {why} {'value' if left_out == 1 else 'values'}."
    if len(found.outcomes) > MOST_OUTCOMES:
        text += f" Only the first {MOST_OUTCOMES} of {len(found.outcomes)} answers are drawn."
    return text


def importance_table(found: Explanation) -> ReportTable:
    units, several = Units.of(found), len(found.outcomes) > 1
    columns = (
        TableColumn("feature", "Feature"),
        TableColumn("importance", "Typical effect", units.spread),
        TableColumn("outcome", "Most on" if several else None),
        TableColumn("highest_at", "Highest at"),
        TableColumn("highest", "Effect", units.effect),
        TableColumn("lowest_at", "Lowest at"),
        TableColumn("lowest", "Effect", units.effect),
    )
    rows = [[each.name, each.importance, *_extremes(Shown(found, each))] for each in found.features]
    note = (
        "The typical effect is the usual distance from the average, up or down. Rare values are "
        "not named as highest or lowest."
    )
    return ReportTable("importance", "Features, from the most important", columns, rows, note)


def effects_table(found: Explanation) -> ReportTable:
    keys, units = ("feature", "value", "share", "outcome", "effect", "unit"), Units.of(found)
    columns = [TableColumn(key, key) for key in (*keys, units.kind)]
    rows = [
        [
            *(each.name, each.labels[at], each.shares[at], outcome),
            *(effects[at], found.unit, units.size(effects[at])),
        ]
        for each in found.features
        for outcome, effects in zip(found.outcomes, each.effects, strict=True)
        for at in each.order
    ]
    return ReportTable("effects", "Effects", columns, rows)


def _title(shown: Shown) -> str:
    return f"The effect of {isolated(shown.feature.name)}"


def _extremes(shown: Shown) -> list[object]:
    if shown.extremes is None:
        return [None] * 5
    outcome, highest, lowest = shown.extremes
    effects = shown.feature.effects[outcome]
    return [
        shown.outcomes[outcome],
        *(shown.value(highest), effects[highest]),
        *(shown.value(lowest), effects[lowest]),
    ]


def _numbered(feature: FeatureEffect) -> FeatureEffect:
    if feature.kind != "category":
        return feature
    numbers = {at: number for number, at in enumerate(feature.order, 1)}
    labels = [
        label if label in (OTHER, MISSING) else f"value {numbers[at]}"
        for at, label in enumerate(feature.labels)
    ]
    return feature.replace(labels=labels)
