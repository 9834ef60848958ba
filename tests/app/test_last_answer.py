"""A simulated region gives one answer to an attempt at a round, however often it is asked."""

import numpy as np
import pytest
from support import request_for, small_settings

from fedpriv.app.simulated import SimulatedRegion
from fedpriv.runs.create import create_run
from fedpriv.strategies.messages import Refusal


@pytest.fixture
def ask():
    run = create_run(small_settings("run", "mechanism=distributed", "randomness=secure"))
    name = run.recipe.names[0]

    def ask(number, attempt=0, shift=0.0, **changes):
        request = request_for(run, number, name)
        model = run.round(0).model + np.float32(shift)
        restarted = SimulatedRegion(run, name, {})
        return restarted.release(request.replace(attempt=attempt, **changes), model)

    return ask


def test_an_attempt_gets_the_same_answer_again_and_a_new_one_gets_new_noise(ask):
    first = ask(1)
    np.testing.assert_array_equal(ask(1, run_folder="moved"), first, strict=True)
    assert (ask(1, attempt=1) != first).mean() > 0.99


def test_an_answer_that_cannot_be_repeated_is_not_drawn_again(ask):
    ask(1), ask(2)
    for changed in ({"number": 1}, {"number": 2, "shift": 0.1}):
        with pytest.raises(Refusal, match="cannot repeat"):
            ask(**changed)
    assert ask(1, attempt=1).any() and ask(2, attempt=1).any()
