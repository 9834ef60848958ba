"""How useful a run's model is, and to whom: the verdict's words, and the tables."""

from itertools import product

from fedpriv.core.metrics import METRICS, MetricName
from fedpriv.core.result import Estimate
from fedpriv.report import wording
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.numbers import in_hundred
from fedpriv.report.toolkit.page import Card
from fedpriv.report.toolkit.table import ReportTable, TableColumn
from fedpriv.report.wording import ACHIEVES, COST, metric_name, scored
from fedpriv.runs.results import Comparison, Summary, Utility

_MOST_NAMED = 5
_CLEARLY_MORE, _FEW_FOUND = 1.25, 0.1
RATES = {"false_alarms": "False alarms hit", "misses": "Missed cases are"}


def achieves(summary: Summary) -> Card:
    utility, metric = summary.utility, summary.utility.metric
    if utility.score is None:
        text = "The test records stay with the regions. Each can score the model on its own."
        if "no_test_rows" in summary.privacy.caveats:
            text = "Every record was trained on, so none is left to test with."
        return Card(ACHIEVES, "Not measured", text)
    card = wording.achieves_card(
        metric, utility.score, utility.constant_of(metric), "On unseen records."
    )
    regions = {n: s for n, each in utility.regions.items() if (s := each.of(metric)) is not None}
    text, hidden = card.text, hidden_in(summary).regions
    if margin := utility.margins.get(metric):
        text += f" The noise on the counts moves this by up to {shown(metric, margin)}."
    if len(regions) > 1:
        lowest = min(regions, key=lambda name: METRICS[metric].sign * regions[name])
        text += " Of the regions shown, it" if hidden else " It"
        text += f" does worst in {lowest}, with {shown(metric, regions[lowest])}."
    if 0 < len(at_hand := [*utility.regions, *hidden]) < len(summary.dataset.regions):
        text += f" Only the records of {numbers.listing(at_hand)} were at hand."
    return Card(ACHIEVES, card.figure, text)


def cost(summary: Summary) -> Card:
    if summary.privacy.mechanism == "none":
        return Card(COST, "Nothing", "No noise was added.")
    score, baselines = summary.utility.score, summary.baselines
    if score is not None and baselines:
        found = baselines.judged
        if found.without_noise:
            text = "Without noise, the same training"
            return wording.cost_card(found.metric, found.without_noise[-1], score, text)
        if (pooled := found.overall.pooled) is not None:
            text = "Pooling all records in one place, with no protection,"
            return wording.cost_card(found.metric, pooled, score, text)
    fix = "Train with baselines=true, or compare with a run with mechanism=none."
    return Card(COST, "Not measured", fix if score is not None else "It needs held-out records.")


def remarks(summary: Summary) -> list[str]:
    """Return what a reader must not miss: whether federating pays, and whom the model fails."""
    found = [_federating(summary.baselines.judged) if summary.baselines else ""]
    found += [_few_found(summary.utility), *harms(summary.utility), _dearest(summary)]
    return [text for text in found if text]


def shown(metric: MetricName, value: float) -> str:
    return in_hundred(value) if metric == "accuracy" else numbers.measure(value)


def _named(names: list[str]) -> str:
    return numbers.listing(names) if len(names) <= _MOST_NAMED else f"{len(names)} regions"


def _federating(found: Comparison) -> str:
    gain, ways = found.overall_gain, found.overall
    if gain is None or ways.alone is None or ways.federated is None:
        return ""
    low, high = gain.ends
    verdict = "pays" if low > 0 else "does not pay" if high < 0 else "makes no clear difference"
    text = (
        f"Federating {verdict}: this model gets {scored(found.metric, ways.federated)}, and a "
        "strong model that each region trains alone, with no noise, "
        f"{shown(found.metric, ways.alone)}."
    )
    if better := [name for name, each in found.gains.items() if each.ends[0] > 0]:
        text += f" It is clearly better in {_named(better)}."
    if worse := [name for name, each in found.gains.items() if each.ends[1] < 0]:
        text += f" Alone is clearly better in {_named(worse)}."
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
            (1 - own.ends[1] if higher_is_better else own.ends[0], own.value, f"{column} “{label}”")
            for label, each in utility.groups[column].items()
            if (own := getattr(each, key)) and own.low is not None
        ]
        least, value, who = max(found, default=(0, 0, ""))
        if least <= _CLEARLY_MORE * (1 - usual.value if higher_is_better else usual.value):
            continue
        if key == "score":
            metric = utility.group_metric
            text = f"For {who} the model gets {scored(metric, value)}, against "
            said.append(f"{text}{shown(metric, usual.value)} for everyone.")
        else:
            said.append(f"{RATES[key]} {value:.0%} in {who}, against {usual.value:.0%} overall.")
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
    lost = f"{in_hundred(value)} fewer right" if metric == "accuracy" else scored(metric, value)
    return f"The noise cost {who} most clearly: {lost}." if least > 0 else ""


def scores_table(utility: Utility) -> ReportTable:
    columns = (
        TableColumn("metric", "Metric"),
        TableColumn("model", "This model", numbers.measure),
        TableColumn("constant", "Seeing no feature", numbers.measure),
    )
    rows = []
    for name, metric in METRICS.items():
        if (value := utility.of(name)) is not None:
            margin = utility.margins.get(name) or 0
            cell = Estimate(value, value - margin, value + margin) if margin else value
            rows.append([metric.title, cell, utility.constant_of(name)])
    note = f"The verdict goes by {metric_name(utility.metric)}."
    if utility.threshold is not None:
        note += f" The second class is predicted above a probability of {utility.threshold:.3g}."
    note += f" {utility.note} Intervals are for the noise, at 95%." if utility.note else ""
    return ReportTable("scores", "Scores on held-out rows", columns, rows, note)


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
    listed = [(c, label, own) for c, each in utility.groups.items() for label, own in each.items()]
    listed = [("", "Everyone", utility.everyone), *listed] if utility.everyone and listed else []
    rows = [
        [column, label, own.score, own.false_alarms, own.misses, costs.get(column, {}).get(label)]
        for column, label, own in listed
    ]
    note = "With 95% intervals. A figure of too few people, or of people too alike, is left out."
    if rated:
        note += " False alarms are among those of the first class, and misses among the second."
    return ReportTable("groups", "Scores by group", columns, rows, note, has_total=True)
