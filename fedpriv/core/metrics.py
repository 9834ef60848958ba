"""The metrics that a run can be judged by."""

from typing import Literal, NamedTuple

MetricName = Literal[
    "accuracy",
    "f1",
    "auc",
    "precision",
    "recall",
    "average_precision",
    "log_loss",
    "calibration_error",
    "r2",
    "rmse",
    "mae",
]


class Metric(NamedTuple):
    title: str
    sign: int = 1  # -1 where less is better
    for_regression: bool = False


METRICS: dict[MetricName, Metric] = {
    "accuracy": Metric("Accuracy"),
    "f1": Metric("F1"),
    "auc": Metric("AUC"),
    "precision": Metric("Precision"),
    "recall": Metric("Recall"),
    "average_precision": Metric("Average precision"),
    "log_loss": Metric("Log loss", -1),
    "calibration_error": Metric("Calibration error", -1),
    "r2": Metric("R²", for_regression=True),
    "rmse": Metric("RMSE", -1, for_regression=True),
    "mae": Metric("Mean absolute error", -1, for_regression=True),
}


def loss_of(metric: MetricName) -> MetricName:
    """Return what a model is fitted by, if it can be judged by `metric`."""
    return "rmse" if METRICS[metric].for_regression else "log_loss"
