"""A sum that honest regions could not have produced stops the job, and no honest one does."""

from types import SimpleNamespace

import numpy as np
import pytest
from deploy.federations import LoopbackFederation
from flwr.app import Array

import fedpriv
from fedpriv.core.errors import RunStopped
from fedpriv.core.recipe import RegionPlan
from fedpriv.deploy.coordinator import session
from fedpriv.deploy.kits import roster
from fedpriv.deploy.node.region import DeployedRegion
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.randomness import SeededStream
from fedpriv.store.run import SavedRun
from fedpriv.strategies.aggregation.base import Aggregate
from fedpriv.strategies.plausibility import require_plausible
from fedpriv.strategies.transport import RoundFailed

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture
def federation(tmp_path, monkeypatch):
    made = LoopbackFederation.create(tmp_path, 3, Policy.proposed(4.0, 1e-5))
    monkeypatch.setattr(session, "connect", made.connect)
    return made


def inflate_south(patch, factor):
    """South's node scales its answer before any mask goes on."""
    honest = DeployedRegion.release

    def release(self, request, model):
        return honest(self, request, model) * (factor if request.region == "South" else 1)

    patch.setattr(DeployedRegion, "release", release)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("pinned", [False, True], ids=["secure", "shared noise"])
def test_an_impossible_hidden_sum_enters_no_table_even_when_resumed(federation, pinned):
    if pinned:
        roster.pin_all(federation.regions)
    study = fedpriv.Study(federation.coordinator.folder)
    with pytest.MonkeyPatch.context() as patch:
        inflate_south(patch, 100)
        for _ in range(2):
            with pytest.raises(RunStopped, match=r"The regions' sum in round \d is .* as large"):
                study.table(["grade"], epsilon=1)
            assert not list(study.path.glob("questions/*/answers/*"))
    with pytest.raises(fedpriv.FedprivError, match="no answer yet"):
        study.release("public")
    assert study.table(["grade"], epsilon=1)["estimate"].sum() == pytest.approx(1200, abs=60)


def test_an_impossible_update_is_named_and_enters_no_model(federation):
    def in_round_2(message, answer):
        reply = answer()
        if "update" in reply.content and federation.rounds_charged("South")[-1] == 2:
            update = reply.content["update"]
            update["flat"] = Array(update["flat"].numpy() + np.float32(20))
        return reply

    federation.faults["South"] = in_round_2
    with pytest.raises(RunStopped, match="The answer of South in round 2"):
        federation.submit("run", "mechanism.epsilon=1")
    run = SavedRun.open("run")
    assert run.finished_rounds() == 1 and len(run.log().requests) == 2
    federation.faults.clear()
    federation.resume(run)
    assert run.finished_rounds() == 3 and np.abs(run.round(3).model).max() < 6


@pytest.mark.parametrize("seed", range(6))
def test_the_longest_honest_update_passes_and_the_limit_is_not_far_above_it(seed):
    """Every gradient is as long as the clip norm and points the same way."""
    random = np.random.default_rng(seed)
    plan = RegionPlan(
        name="North",
        rows=500,
        batch_size=int(random.choice([20, 500])),
        steps=int(random.integers(5, 30)),
        learning_rate=float(10 ** random.uniform(-2, 1)),
        mechanism="dp_sgd",
        noise_multiplier=float(10 ** random.uniform(-1, 3)),
        clip_norm=float(10 ** random.uniform(-1, 1)),
    )
    mechanism, size = mechanism_for(plan), int(random.integers(50, 3000))
    manifest = SimpleNamespace(recipe=SimpleNamespace(regions=[plan]), origin="deployment")
    queries = {"North": SimpleNamespace(terms=plan, part="train")}

    def check(update):
        require_plausible(1, Aggregate(update, {"North": 1.0}, {}), queries, None, manifest, ())

    for trial in range(20):
        stream = SeededStream(seed, trial)
        update = sum(mechanism.step_noise(size, stream) for _ in range(plan.steps))
        update[0] += plan.clip_norm * mechanism.batches(3 * plan.rows, stream).sizes.sum()
        check(update * mechanism.step_size)
    with pytest.raises(RoundFailed):
        check(3 * update * mechanism.step_size)
