"""The three models among which each region chooses, side by side."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

from fedpriv.core.metrics import METRICS, MetricName, loss_of
from fedpriv.models.own import Way
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.names import EVERYONE, shown_names
from fedpriv.report.toolkit.table import ReportTable, TableColumn
from fedpriv.runs.results import Summary

if TYPE_CHECKING:
    from fedpriv.runs.own_model import About

_THREE_MODELS = (
    "Shared is the model that the regions trained together. Refined goes on from it, on the "
    "region's own records and without noise. Alone is fitted to those records only. The choice is "
    "by cross-validation on the training records."
)
_COLUMNS = (
    TableColumn("region", "Region"),
    *(TableColumn(way, way.capitalize(), numbers.measure) for way in get_args(Way)),
    TableColumn("chosen", "Chosen", missing=""),
    TableColumn("own", "Own model", numbers.measure),
)


def own_models_table(summary: Summary) -> ReportTable:
    """Return the three models of each region whose scores are shown, if the run compared them."""
    found = summary.baselines.judged if summary.baselines else None
    scores = {EVERYONE: found.overall, **found.regions} if found else {}
    rows = [
        [name, *map(each.losses.get, ("federated", "refined", "alone")), each.chosen, own]
        for name, each in scores.items()
        if (own := each.losses.get("own")) is not None
    ]
    title = _title(loss_of(summary.utility.metric))
    note = f"{_THREE_MODELS} `fedpriv refine` writes the chosen one, which ε does not cover."
    return ReportTable("own_models", title, _COLUMNS, rows, note, has_total=True)


def held_out_table(models: Sequence["About"]) -> ReportTable:
    """Return the same of some own models, by the loss that chose them."""
    metric: MetricName = "rmse" if models[0].architecture.task == "regression" else "log_loss"
    names, rows = shown_names((each.region for each in models), "region"), []
    for each in models:
        scores = {way: each.scores.get(way, {}).get(metric) for way in get_args(Way)}
        rows.append([names[each.region], *scores.values(), each.chosen, scores[each.chosen]])
    return ReportTable("own_models", _title(metric), _COLUMNS, rows, _THREE_MODELS)


def _title(loss: MetricName) -> str:
    return f"Each region's own model: {METRICS[loss].title} on unseen records (less is better)"
