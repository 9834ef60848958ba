"""The final model's accuracy, from the regions whose policy lets it leave."""

import math

import numpy as np
from flwr.app import RecordDict
from flwr.serverapp import Grid

from fedpriv.core.arrays import Floats, Ints
from fedpriv.core.recipe import Recipe, RegionPlan
from fedpriv.core.stored.run import SavedRun
from fedpriv.deploy.coordinator.roster import connected
from fedpriv.deploy.protocol import EVALUATE, Confusion, EvaluateRequest
from fedpriv.privacy.accounting import epsilon, training_event
from fedpriv.privacy.budget import Tally, cost
from fedpriv.strategies.messages import BadMessage, vector_record
from fedpriv.strategies.transport import Courier, Replies

_SHARE_OF_TRAINING = 0.02


def rounds_asked(recipe: Recipe, plan: RegionPlan) -> int:
    return sum(recipe.names.index(plan.name) in asked for asked in recipe.schedule)


def tally_for(recipe: Recipe, plan: RegionPlan, delta: float) -> Tally:
    """Held-out people are not trained on, so the run's ε covers a tally whose own is no larger."""
    tally, rounds = dearest_tally(recipe, plan), max(1, rounds_asked(recipe, plan))
    training = epsilon(training_event(plan, rounds), delta)
    while tally.noise and epsilon(tally.event(), delta) > training:
        tally = tally.replace(noise=1.5 * tally.noise)
    return tally


def dearest_tally(recipe: Recipe, plan: RegionPlan) -> Tally:
    """Noise at which the counts cost the ledger about a fiftieth of what the training does."""
    # At order 2, a Gaussian's divergence is (sensitivity / noise) squared.
    allowed = _SHARE_OF_TRAINING * max(1, rounds_asked(recipe, plan)) * cost(plan, 2)
    noise = plan.rows_per_person / math.sqrt(allowed)
    return Tally(noise=noise, rows_per_person=plan.rows_per_person)


def ask_for_confusions(run: SavedRun, grid: Grid, model: Floats) -> Replies[Ints]:
    """Each region's noisy counts, as (true class, predicted class)."""
    recipe, classes = run.recipe, run.recipe.architecture.classes
    delta = run.settings.mechanism.delta
    tallies = {plan.name: tally_for(recipe, plan, delta) for plan in recipe.regions}

    def content(plan: RegionPlan) -> RecordDict:
        request = EvaluateRequest(
            run_id=run.manifest.id,
            schema_digest=run.manifest.schema_digest,
            architecture=recipe.architecture,
            tally=tallies[plan.name],
        ).content()
        request["model"] = vector_record(model)
        return request

    def read(reply: RecordDict) -> Ints:
        if len(counts := Confusion.read(reply).counts) != classes**2:
            raise BadMessage("counts of the wrong shape")
        return np.array(counts, np.int64).reshape(classes, classes)

    courier = Courier(grid, connected(grid), run.settings.federation.timeout)
    earlier = run.scorings() or []
    asked = {name: tally.noise for name, tally in tallies.items() if name in courier.nodes}
    run.save_scorings([*earlier, asked])  # first: a lost reply was released all the same
    replies = courier.ask(EVALUATE, {plan.name: content(plan) for plan in recipe.regions}, read)
    released = {name: noise for name, noise in asked.items() if name not in replies.refused}
    run.save_scorings([*earlier, released])
    return replies
