import numpy as np
import pytest
import torch
from training_support import problem, rounding_model

from fedpriv.core.recipe import Architecture
from fedpriv.models.dense.reference import to_module
from fedpriv.models.registry import model_for


@pytest.mark.parametrize("hidden", [(), (7,), (5, 9, 3)])
@pytest.mark.parametrize("rows", [0, 1, 2500])
def test_predictions_are_those_of_torch(hidden, rows):
    architecture = Architecture(inputs=6, hidden=hidden, classes=3)
    model, table = problem(architecture, rows)
    expected = to_module(architecture, model)(torch.from_numpy(table.x)).detach()
    network = model_for(architecture)
    for isolated in (False, True):
        outputs = network.outputs(model, table.x, isolated)
        np.testing.assert_allclose(outputs, expected, atol=1e-6)
    probabilities = network.task.probabilities(network.outputs(model, table.x))
    np.testing.assert_allclose(probabilities, expected.softmax(dim=1), atol=1e-6)


def test_removing_a_row_changes_no_bit_of_the_others_isolated_logits():
    architecture, model = rounding_model(inputs=20)
    x = problem(architecture, 1100)[1].x
    whole = model_for(architecture).outputs(model, x, isolated=True)
    assert 0.2 < whole.argmax(axis=1).mean() < 0.8
    for part in (slice(1, None), slice(3, 14), slice(1050, 1051)):
        np.testing.assert_array_equal(
            model_for(architecture).outputs(model, x[part], isolated=True), whole[part]
        )
