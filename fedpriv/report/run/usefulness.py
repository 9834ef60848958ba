"""How useful a run's model is, and to whom: the verdict's words, and the tables."""

from collections.abc import Collection
from itertools import product

from fedpriv.core.console import isolated, unfenced
from fedpriv.core.metrics import METRICS, MetricName
from fedpriv.core.result import Estimate
from fedpriv.models.explanation.labels import reading_order
from fedpriv.report import wording
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.numbers import in_hundred
from fedpriv.report.toolkit.page import Card
from fedpriv.report.toolkit.table import ReportTable, TableColumn
from fedpriv.report.wording import ACHIEVES, COST, scored
from fedpriv.runs.results import Comparison, Summary, Utility

_MOST_NAMED = 5
_CLEARLY_MORE, _FEW_FOUND = 1.25, 0.1
RATES = {
    "false_alarms": "False alarms hit {} of those who are not cases",
    "misses": "The model misses {} of the cases",
}


def achieves(summary: Summary) -> Card:
    utility, metric = summary.utility, summary.utility.metric
    if utility.score is None:
        text = "The test records stay with the regions. Each can score the model on its own."
        if "no_test_rows" in summary.privacy.caveats:
            text = "Every record was trained on, so none is left to test with."
        return Card(ACHIEVES, "Not measured", text)
    card = score_card(utility)
    regions = {n: s for n, each in utility.regions.items() if (s := each.of(metric)) is not None}
    text, hidden = card.text, hidden_in(summary).regions
    if len(regions) > 1:
        lowest = min(regions, key=lambda name: METRICS[metric].sign * regions[name])
        text += " Of the regions shown, it" if hidden else " It"
        text += f" does worst in {lowest}, with {shown(metric, regions[lowest])}."
    if 0 < len(at_hand := [*utility.regions, *hidden]) < len(summary.dataset.regions):
        text += f" Only the records of {numbers.listing(at_hand)} were at hand."
    return Card(ACHIEVES, card.figure, text)


def score_card(utility: Utility) -> Card:
    """Return the card of the run's score, with the interval that the tables give it."""
    metric, found = utility.metric, utility.estimate(utility.metric)
    assert found is not None
    text = "Tested on records that it was not trained on."
    if utility.weighted_by:
        text += f" {_weighted(utility.weighted_by)}"
    if found.low is not None:
        text += f" The likely range is {' to '.join(shown(metric, end) for end in found.ends)}."
    if metric == "accuracy" and utility.threshold not in (None, 0.5):
        # Such a threshold gives up accuracy on purpose, so a blind guess is no yardstick.
        text += f" Its threshold of {utility.threshold:.0%} was not set for accuracy."
        if utility.recall is not None:
            text += f" It finds {in_hundred(utility.recall)} of 100 cases."
        return wording.achieves_card(metric, found.value, None, text)
    return wording.achieves_card(metric, found.value, utility.constant_of(metric), text)


def _weighted(column: str) -> str:
    return f"Each record counts by its weight in “{isolated(column)}”."


def cost(summary: Summary) -> Card:
    if summary.privacy.mechanism == "none":
        return Card(COST, "Nothing", "No noise was added.")
    score, baselines = summary.utility.score, summary.baselines
    if score is not None and baselines:
        found = baselines.judged
        if found.without_noise:
            text = "Trained without noise, it"
            return wording.cost_card(found.metric, found.without_noise[-1], score, text)
        if (pooled := found.overall.pooled) is not None:
            text = "Pooling all records in one place, with no protection,"
            return wording.cost_card(found.metric, pooled, score, text)
    fix = (
        "No model was trained without noise to compare it with. "
        "In `fedpriv run`, baselines=true trains one."
    )
    return Card(COST, "Not measured", fix if score is not None else "It needs held-out records.")


def remarks(summary: Summary) -> list[str]:
    """Return what a reader must not miss: whether federating pays, and whom the model fails."""
    found = [_federating(summary.baselines.judged) if summary.baselines else ""]
    found += [_few_found(summary.utility), *harms(summary.utility), _dearest(summary)]
    return [text for text in found if text]


def shown(metric: MetricName, value: float) -> str:
    return in_hundred(value) if metric == "accuracy" else numbers.measure(value)


def in_order(labels: Collection[str]) -> list[str]:
    listed = list(labels)
    return [listed[at] for at in reading_order([unfenced(label) for label in listed])]


def _named(names: list[str]) -> str:
    return numbers.listing(names) if len(names) <= _MOST_NAMED else f"{len(names)} regions"


def _federating(found: Comparison) -> str:
    gain, ways = found.overall_gain, found.overall
    if gain is None or ways.alone is None or ways.federated is None:
        return ""
    low, high = gain.ends
    verdict = "pays" if low > 0 else "does not pay" if high < 0 else "makes no clear difference"
    if low <= 0 and found.own_gain and found.own_gain.ends[0] > 0:
        verdict = "pays once each region refines the model"
    text = (
        f"Federating {verdict}: the model that the regions trained together gets "
        f"{scored(found.metric, ways.federated)}. If each trained a strong one alone, with no "
        f"noise, they would get {shown(found.metric, ways.alone)}."
    )
    if better := [name for name, each in found.gains.items() if each.ends[0] > 0]:
        text += f" Together is clearly better in {_named(better)}."
    if worse := [name for name, each in found.gains.items() if each.ends[1] < 0]:
        text += f" Alone is clearly better in {_named(worse)}."
    if ways.own is not None:
        text += (
            " With `fedpriv refine`, each region makes a model of its own from the shared one, "
            f"at no cost in ε. Those get {shown(found.metric, ways.own)}."
        )
    return text


def _few_found(utility: Utility) -> str:
    if utility.threshold is None or utility.recall is None or utility.recall >= _FEW_FOUND:
        return ""
    return (
        f"At its threshold of {utility.threshold:.0%} the model finds "
        f"{in_hundred(utility.recall)} of 100 cases. To find more, add threshold.recall=0.7 to "
        "`fedpriv predict`."
    )


def harms(utility: Utility) -> list[str]:
    """Return, for each kind of error and each column, the group that it clearly hits hardest."""
    said, everyone = [], utility.everyone
    for key, column in product((*RATES, "score"), utility.groups) if everyone else ():
        usual: Estimate | None = getattr(everyone, key)
        # Where there are rates, they say more than the score. Its errors are compared, too.
        if usual is None or (key == "score" and everyone and everyone.misses):
            continue
        higher_is_better = key == "score" and METRICS[utility.group_metric].sign > 0
        found = [
            (1 - own.ends[1] if higher_is_better else own.ends[0], own.value, label)
            for label, each in utility.groups[column].items()
            if (own := getattr(each, key)) and own.low is not None
        ]
        least, value, label = max(found, default=(0, 0, ""))
        who = f"{column} “{label}”"
        if least <= _CLEARLY_MORE * (1 - usual.value if higher_is_better else usual.value):
            continue
        if key == "score":
            metric = utility.group_metric
            text = f"In {who}, the model gets {scored(metric, value)}, against "
            said.append(f"{text}{shown(metric, usual.value)} for everyone.")
        else:
            rate = RATES[key].format(f"{value:.0%}")
            said.append(f"{rate} in {who}, against {usual.value:.0%} overall.")
    return said


def _dearest(summary: Summary) -> str:
    costs = summary.baselines.judged.group_costs if summary.baselines else {}
    found = [
        (each.ends[0], each.value, f"{column} “{label}”")
        for column, labels in costs.items()
        for label, each in labels.items()
    ]
    least, value, who = max(found, default=(0, 0, ""))
    metric = summary.utility.group_metric
    lost = wording.worse_by(metric, value)
    return f"The noise did the clearest harm in {who}: {lost}." if least > 0 else ""


def scores_table(utility: Utility) -> ReportTable:
    columns = (
        TableColumn("metric", "Measure"),
        TableColumn("model", "This model", numbers.measure),
        TableColumn("constant", "Blind guess", numbers.measure),
        TableColumn("meaning", "What it means"),
    )
    rows = [
        [metric.title, found, utility.constant_of(name), wording.MEANINGS[name]]
        for name, metric in METRICS.items()
        if (found := utility.estimate(name))
    ]
    notes = ["A blind guess gives everyone the same answer."]
    if utility.threshold is not None:
        threshold = f"{100 * utility.threshold:.3g}%"
        notes.append(f"The model predicts a case where it puts the chance above {threshold}.")
    if utility.note:
        notes.append(utility.note)
    elif utility.weighted_by:
        notes.append(_weighted(utility.weighted_by))
    if utility.margins_cover_sample:
        notes.append("The small figures are 95% ranges, for the noise and the sample together.")
    elif utility.note:
        notes.append("The small figures are 95% ranges. Another sample could differ by more.")
    title = "Scores on records that were kept out of the training"
    return ReportTable("scores", title, columns, rows, " ".join(notes))


def groups_table(utility: Utility, compared: Comparison | None = None) -> ReportTable:
    costs, metric = compared.group_costs if compared else {}, utility.group_metric
    rated = bool(utility.everyone and utility.everyone.positives is not None)
    columns = (
        TableColumn("column", "Column"),
        TableColumn("group", "Group"),
        TableColumn(metric, METRICS[metric].title, numbers.measure, "too few"),
        TableColumn("false_alarms", "False alarms" if rated else None, numbers.percent, "too few"),
        TableColumn("misses", "Misses" if rated else None, numbers.percent, "too few"),
        TableColumn("cost_of_noise", "Cost of the noise" if costs else None, numbers.measure),
    )
    listed = [
        (column, label, groups[label])
        for column, groups in utility.groups.items()
        for label in in_order(groups)
    ]
    listed = [("", "Everyone", utility.everyone), *listed] if utility.everyone and listed else []
    rows = [
        [column, label, own.score, own.false_alarms, own.misses, costs.get(column, {}).get(label)]
        for column, label, own in listed
    ]
    note = (
        "The small figures are 95% ranges. A figure of too few people, or of people too alike, is "
        "left out."
    )
    return ReportTable("groups", "Scores by group", columns, rows, note, has_total=True)
