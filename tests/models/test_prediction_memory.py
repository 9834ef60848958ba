"""What predicting allocates, as tracemalloc counts it. Nothing here is timed."""

import tracemalloc

import numpy as np
import pytest

from fedpriv.core.settings.overrides import with_values
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.writing import Writing
from fedpriv.jobs.planning import plan_training
from fedpriv.models.export import ExportedModel, onnx_bytes
from fedpriv.models.prediction import Predictor
from fedpriv.models.registry import model_for

ROWS = 5_000


def made_up(kind, numbers, categories, more=None):
    """Return a schema with so many numbers and one category, a random model, and rows for it."""
    rng = np.random.default_rng(0)
    features = [{"name": f"n{at}", "kind": "number", "min": 0, "max": 1} for at in range(numbers)]
    labels = [f"label {at}" for at in range(categories)]
    features.append({"name": "c", "kind": "category", "categories": labels})
    target = {"column": "y", "classes": ["no", "yes"]}
    schema = Schema.from_dict({"inferred": False, "target": target, "features": features})
    settings = with_values(
        {}, {"model": kind, "mechanism": "none", "trainer": "fused", **(more or {})}
    )
    model = model_for(plan_training(settings, schema, dict.fromkeys("abc", 1000)).architecture)
    predictor = Predictor(model, rng.uniform(0, 0.01, model.size).astype(np.float32))
    values = [*rng.random((numbers, ROWS)).round(3), rng.integers(categories, size=ROWS)]
    return schema, predictor, values


def peak_bytes(work, *arguments):
    tracemalloc.start()
    try:
        work(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["dense", "additive", "wide_deep"])
def test_a_further_column_costs_an_exported_model_no_more_than_its_run(kind, tmp_path):
    peaks = []
    for numbers in (2, 10):
        schema, predictor, values = made_up(kind, numbers, 3)
        (tmp_path / "model.onnx").write_bytes(onnx_bytes(schema, predictor, Writing(), {}))
        exported = ExportedModel.open(tmp_path / "model.onnx")
        few = [each[:2] for each in values]
        exported.outputs_for(few), predictor.outputs_for(schema, few)  # so that no import counts
        from_run = peak_bytes(predictor.outputs_for, schema, values)
        peaks.append((peak_bytes(exported.outputs_for, values), from_run))
    more_from_file, more_from_run = np.diff(peaks, axis=0)[0]
    assert 0 < more_from_file <= more_from_run


def test_an_exported_network_never_holds_a_wide_layer_of_all_rows(tmp_path):
    schema, predictor, values = made_up("dense", 1, 3, {"model.hidden": [1024]})
    (tmp_path / "model.onnx").write_bytes(onnx_bytes(schema, predictor, Writing(), {}))
    exported = ExportedModel.open(tmp_path / "model.onnx")
    exported.outputs_for([each[:2] for each in values])  # so that no import counts
    assert peak_bytes(exported.outputs_for, values) < ROWS * 1024 * 8


def test_a_run_never_holds_all_rows_of_a_long_category_one_hot():
    schema, predictor, values = made_up("additive", 1, 2000)
    twice = [np.tile(each, 2) for each in values]
    few, many = (peak_bytes(predictor.outputs_for, schema, each) for each in (values, twice))
    assert many < 1.1 * few
