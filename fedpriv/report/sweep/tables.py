"""A sweep's tables: one row for each setting, and one for each job."""

import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace

from fedpriv.core.console import isolated
from fedpriv.core.metrics import METRICS, MetricName
from fedpriv.core.result import Estimate
from fedpriv.core.settings.base import OBSERVERS
from fedpriv.core.settings.overrides import key_of
from fedpriv.report.disclosure import hidden_in, withheld
from fedpriv.report.sweep.spend import spend_words
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.table import (
    HIDDEN,
    NOT_TESTED,
    REFUTED_EPSILON,
    REFUTED_LIMIT,
    ReportTable,
    TableColumn,
)
from fedpriv.report.wording import LARGE_EPSILON, WITHOUT_AGGREGATION, in_sentence
from fedpriv.runs.sweeps.groups import Group
from fedpriv.runs.sweeps.sweep import Sweep

_NOISE_KEYS = ("mechanism.noise_multiplier", "mechanism.epsilon")


class Point(Group):
    @property
    def name(self) -> str:
        return (_short(self.words) or "base setting") + " (refuted)" * self.refuted

    @property
    def series(self) -> str:
        """Its name without the noise. Points of one series lie on one curve."""
        name = _short([word for word in self.words if key_of(word) not in _NOISE_KEYS])
        return f"{name} (refuted)".lstrip() if self.refuted else name

    @property
    def is_hidden(self) -> bool:
        return any(hidden_in(summary).total for summary in self.summaries)

    def epsilon_cell(self) -> object:
        return REFUTED_EPSILON if self.refuted else self.epsilon

    def limit_cell(self, limit: float) -> object:
        return REFUTED_LIMIT if self.refuted else limit if self.summaries else None

    def utility_cell(self, found: Estimate | float | None) -> object:
        return HIDDEN if self.is_hidden else found

    def attack_cell(self, found: Estimate | None, attack: str | None = None) -> object:
        """Return `found`, or HIDDEN if it is absent because the attack's figures are withheld."""
        names = withheld(*self.summaries)
        return HIDDEN if found is None and (attack in names if attack else names) else found


def grouped(points: Sequence[Point], key: Callable[[Point], str]) -> dict[str, list[Point]]:
    """Return the points that have a finished run, by their `key`."""
    found: dict[str, list[Point]] = {}
    for point in points:
        if point.summaries:
            found.setdefault(key(point), []).append(point)
    return found


def metric_of(points: Sequence[Point]) -> MetricName:
    return next((point.metric for point in points if point.summaries), "accuracy")


def score_column(points: Sequence[Point]) -> TableColumn:
    """Return the column of the metric. Classification and regression have one each."""
    titles = dict.fromkeys(METRICS[point.metric].title for point in points if point.summaries)
    return TableColumn(metric_of(points), " or ".join(titles) or "Accuracy", numbers.measure)


def describe_intervals(points: Sequence[Point]) -> str:
    seeds = {len(point.summaries) for point in points}
    if max(seeds) < 2:
        return "Intervals are at 95%, over the records of one run."
    text = "Scores are means over seeds, with "
    if max(seeds) == 2:
        return f"{text}the range of the two."
    text += f"95% intervals{'; of two seeds, the range' if 2 in seeds else ''}."
    attacks = [{tuple(each.attacks) for each in point.summaries} for point in points]
    if any(len(each) > 1 for each in attacks):
        text += " An attack that ran on one seed alone has that run's interval."
    return text


def _short(words: Sequence[str]) -> str:
    """Return a short label for some settings: no `model=`, and no section unless keys clash."""
    leaves = [key_of(word).rpartition(".")[2] for word in words]
    parts = []
    for word, leaf in zip(words, leaves, strict=True):
        key, value = key_of(word), word.partition("=")[2]
        if word == "aggregation=plain" and len(words) > 1:
            continue
        if key in ("dataset", "model", "mechanism", "aggregation"):
            parts.append("no noise" if value == "none" else value)
        else:
            name = leaf.removesuffix("_multiplier") if leaves.count(leaf) == 1 else key
            parts.append(f"{name}={value}")
    return " ".join(map(isolated, parts))


_GLOSSARY = {
    "dp_sgd": "dp_sgd adds noise in every training step.",
    "distributed": "distributed shares one noise among the regions.",
    "gaussian": "gaussian adds it to each finished update.",
    "sparse": "sparse sends only part of each update.",
    "secure": "secure shows the server only the sum of the updates.",
    "pinned": "pinned shows the server only the sum, under keys that the regions made.",
    "ckks": "ckks encrypts them.",
}


def sweep_table(points: Sequence[Point]) -> ReportTable:
    seeded = any(len(point.jobs) > 1 for point in points)
    attacked = [each for each in OBSERVERS if any(point.auc(each) for point in points)]
    with_f1 = metric_of(points) != "f1" and not METRICS[metric_of(points)].for_regression
    columns = (
        TableColumn("setting", "Setting"),
        TableColumn("overrides", None),
        TableColumn("runs", "Runs" if seeded else None, numbers.count),
        TableColumn("failed", None),
        TableColumn("noise_multiplier", None),
        TableColumn("epsilon", "ε", numbers.epsilon),
        score_column(points),
        TableColumn(f"majority_{metric_of(points)}", None),
        *[TableColumn("f1", "F1", numbers.score, brief=False)] * with_f1,
        *(
            TableColumn(f"{each}_auc", f"Attack: {each}", numbers.score, NOT_TESTED)
            for each in attacked
        ),
        TableColumn("auc_bound", "Proven limit", _limit),
        *(TableColumn(f"{each}_tpr_at_1pct_fpr", None) for each in attacked),
        TableColumn("tpr_at_1pct_fpr_bound", None),
    )
    rows = [
        [
            point.name + _failures(point),
            shlex.join(point.words),
            len(point.summaries),
            point.failed,
            point.multiplier,
            point.epsilon_cell(),
            *map(point.utility_cell, (point.score, point.constant, *[point.f1] * with_f1)),
            *(point.attack_cell(point.auc(each)) for each in attacked),
            point.limit_cell(point.limit.auc),
            *(point.tpr(each) for each in attacked),
            point.limit_cell(point.limit.tpr),
        ]
        for point in points
    ]
    note = _note(points, seeded, bool(attacked))
    title = "What each setting costs and buys"
    return _with_both_epsilons(ReportTable("sweep", title, columns, rows, note, dense=True), points)


def _with_both_epsilons(table: ReportTable, points: Sequence[Point]) -> ReportTable:
    """Return the table with a column after ε, if any of its rows shares the noise."""
    alone = [point.epsilon_without_aggregation for point in points]
    if not any(alone):
        return table
    at = 1 + [column.key for column in table.columns].index("epsilon")
    return replace(
        table,
        columns=[*table.columns[:at], WITHOUT_AGGREGATION, *table.columns[at:]],
        rows=[[*row[:at], each, *row[at:]] for row, each in zip(table.rows, alone, strict=True)],
        note=f"{table.note} Unmasked is the ε that is left if the sharing of the noise fails.",
    )


def _limit(auc: float) -> str:
    return "none" if auc >= 1 else numbers.score_limit(auc)


def _failures(point: Point) -> str:
    some = f" ({point.failed} failed)" if point.failed else ""
    return " (failed)" if point.failed == len(point.jobs) else some


def _note(points: Sequence[Point], seeded: bool, attacked: bool) -> str:
    notes = ["ε is the worst region's."]
    if majority := [found.value for point in points if (found := point.constant)]:
        ends = dict.fromkeys(numbers.measure(end(majority)) for end in (min, max))
        continuous = METRICS[metric_of(points)].for_regression
        guess = "the average" if continuous else "the commonest class"
        notes.append(f"Always guessing {guess} scores {' to '.join(ends)}.")
    if attacked:
        notes.append(
            "Attack is the AUC of each observer's strongest membership attack: 0.5 is guessing, "
            "1 exposes everyone. An attack that finds nothing proves nothing."
        )
    elif not any(point.attack_cell(None) for point in points):
        notes.append("Membership attacks were not tested.")
    if seeded:
        notes.append(describe_intervals(points))
    return " ".join(notes)


def choices_table(points: Sequence[Point], chosen: Point | None) -> ReportTable:
    """Return the sweep for a reader who knows neither ε nor AUC."""
    right = TableColumn("accuracy", "Predictions right", numbers.percent)
    columns = (
        TableColumn("setting", "Setting"),
        right if {point.metric for point in points} == {"accuracy"} else score_column(points),
        TableColumn("tpr_at_1pct_fpr_bound", "Proven: records picked out, at most", _rate_limit),
        TableColumn(
            "tpr_at_1pct_fpr", "Measured: picked out by the strongest attack", numbers.percent
        ),
        TableColumn("epsilon", "ε", numbers.epsilon),
    )
    rows = [
        [
            point.name + _failures(point) + (" (selected)" if point is chosen else ""),
            point.utility_cell(point.score and point.score.value),
            point.limit_cell(point.limit.tpr),
            point.tpr() or _why_no_rate(point),
            point.epsilon_cell(),
        ]
        for point in points
    ]
    notes = ["Blind guessing picks out 1% of the records in the data."]
    if any(point.tpr() for point in points):
        notes.append(
            "A measurement is from a sample, so it may pass the limit by chance: beside it "
            "stands its likely range."
        )
    if any(LARGE_EPSILON < (point.epsilon or 0) < math.inf for point in points):
        notes.append(f"Above ε = {LARGE_EPSILON:g}, some records may be exposed almost outright.")
    attacked = [each for each in OBSERVERS if any(point.auc(each) for point in points)]
    if attacked and len(attacked) < len(OBSERVERS):
        who = numbers.listing([in_sentence(each) for each in attacked])
        notes.append(f"Attacks were run only for {who}.")
    words = {word.partition("=")[0] for point in points for word in point.name.split()}
    note = " ".join([*notes, *(text for word, text in _GLOSSARY.items() if word in words)])
    title = "What each setting gets right, and what it exposes"
    return _with_both_epsilons(ReportTable("choices", title, columns, rows, note), points)


def _why_no_rate(point: Point) -> object:
    if not point.summaries:
        return None
    return "too few rows" if point.auc() else point.attack_cell(None) or NOT_TESTED


def _rate_limit(limit: float) -> str:
    return "no limit" if limit >= 1 else numbers.percent_limit(limit)


def jobs_table(sweep: Sweep) -> ReportTable:
    alone = [Point(job.overrides, (job,)) for job in sweep.jobs]
    columns = (
        TableColumn("job", "Folder"),
        TableColumn("overrides", "Settings"),
        TableColumn("epsilon", "ε", numbers.epsilon),
        score_column(alone),
        TableColumn("attack_auc", "Strongest attack", numbers.score, NOT_TESTED),
        TableColumn("failure", "Failure", missing=""),
    )
    rows = [
        [
            job.folder.name,
            shlex.join(job.overrides),
            point.epsilon_cell(),
            point.utility_cell(point.score),
            point.attack_cell(point.auc()),
            job.failure,
        ]
        for job, point in zip(sweep.jobs, alone, strict=True)
    ]
    note = "Each job's folder has a report of its own."
    return _with_both_epsilons(ReportTable("jobs", "Every job", columns, rows, note), alone)


def failures(sweep: Sweep) -> list[str]:
    return [f"Job {job.folder.name} failed. {job.failure}" for job in sweep.jobs if job.failure]


def sweep_caveats(sweep: Sweep) -> list[str]:
    own = (text for each in sweep.finished() for text in each.summary.privacy.caveats.values())
    spend = spend_words(sweep.spend())
    if any(job.refuted for job in sweep.jobs):
        spend += " A measurement contradicted a guarantee, so any total is only what was claimed."
    return [spend, *dict.fromkeys(own)]
