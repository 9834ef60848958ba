"""After the last round: ask the regions for their noisy tables of held-out rows."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fedpriv.core.progress import notify
from fedpriv.core.recipe import RegionPlan
from fedpriv.deploy.coordinator import preflight
from fedpriv.deploy.coordinator.preflight import Grid
from fedpriv.deploy.protocol import Introduction
from fedpriv.models.queries import CALIBRATION_COSTS, scoring_noise
from fedpriv.privacy.budget import total_at
from fedpriv.privacy.queries import NoisyHistogram
from fedpriv.runs import ledgers
from fedpriv.runs.estimates import noisy_utility
from fedpriv.runs.scores import Scoring, Table, final_weights, score, table_of
from fedpriv.store.run import SavedRun
from fedpriv.strategies import quorum
from fedpriv.strategies.aggregation.base import Aggregate, Aggregator, RoundTask
from fedpriv.strategies.aggregation.kinds import AGGREGATORS
from fedpriv.strategies.messages import requests_for
from fedpriv.strategies.transport import Transport

_FINER = math.sqrt(CALIBRATION_COSTS)  # the calibration's table has so much less noise
_MOST_REPEATS = 2


def ask_for_scores(run: SavedRun, grid: Grid) -> None:
    """Store the calibration and the scores, from those whose policy lets such counts leave."""
    recipe, settings = run.recipe, run.settings
    timeout, delta = settings.federation.timeout, settings.mechanism.delta
    said = preflight.greet(grid, recipe.names, run.manifest.schema_digest, timeout).valid
    willing = [recipe.plan(name) for name, own in said.items() if "accuracy" in own.policy.metrics]
    calibrates = _calibrates(run, willing, said)
    noise = {plan.name: scoring_noise(recipe, plan, delta, calibrates) for plan in willing}
    finer = {name: each / _FINER for name, each in noise.items() if calibrates}
    found = score(run, Scoring(partial(_ask, run, grid, said), finer, noise))
    _note_ledgers(run, preflight.greet(grid, list(said), run.manifest.schema_digest, timeout).valid)
    scored = found.outcomes.regions if found and found.outcomes else ()
    if left_out := [name for name in recipe.names if name not in scored]:
        notify(f"The scores leave out {', '.join(left_out)}: absent, or kept home by policy.")
    if not (found and found.bands):
        notify("The probabilities are not calibrated: that needs the regions' counts, and budget.")
    if found and found.outcomes:
        run.save_result("utility", noisy_utility(run, found).to_dict())


def _calibrates(
    run: SavedRun, willing: Sequence[RegionPlan], said: Mapping[str, Introduction]
) -> bool:
    """Return whether to ask for the calibration's table. A resumed run keeps its first choice."""
    recipe, delta = run.recipe, run.settings.mechanism.delta
    if first := next(filter(None, run.scorings() or []), None):
        plans = [recipe.plan(name) for name in first]
        finer = [scoring_noise(recipe, plan, delta, True) / _FINER for plan in plans]
        return any(math.isclose(noise, each) for noise in first.values() for each in finer)
    # A calibration from some regions alone would not be everyone's.
    return all(preflight.can_calibrate(recipe, plan, said[plan.name]) for plan in willing)


def _note_ledgers(run: SavedRun, said: Mapping[str, Introduction]) -> None:
    """Record what each region says that it has spent."""
    states = {}
    for name, own in said.items():
        spent = own.budget.spent if own.same_unit else math.inf
        figures = spent - total_at(own.order, 0, own.policy.delta), own.policy.limit
        epsilon, limit = (each if math.isfinite(each) else None for each in figures)
        states[name] = ledgers.LedgerState(epsilon=epsilon, limit=limit, delta=own.policy.delta)
    run.write_json(ledgers.FILE, ledgers.Ledgers(regions=states).to_dict())


def _ask(
    run: SavedRun,
    grid: Grid,
    said: Mapping[str, Introduction],
    histograms: Mapping[str, NoisyHistogram],
) -> Table | None:
    """Ask for one table under the run's aggregation, and again if a hidden sum falls through."""
    kind, fewest = run.recipe.aggregation, 1
    if kind != "plain":
        demanded = max(said[name].policy.min_regions for name in histograms)
        fewest = max(quorum.smallest_sum(run.settings), demanded, len(histograms) // 2 + 1)
    # The first attempt's replies are stored, and free after a restart. A region may then refuse it
    # only for having answered before, so the later ones begin with an aggregator that trusts all.
    attempt, reason, later = 0, "", [AGGREGATORS[kind]()] * _MOST_REPEATS
    for aggregator in [AGGREGATORS[kind](), *(later if kind != "plain" else [])]:
        try:
            total = _attempt(run, grid, aggregator, histograms, fewest, attempt)
        except quorum.RoundFailed as failure:
            reason = str(failure)
        else:
            if isinstance(total.mean, np.ndarray):
                answered = {name: histograms[name] for name in total.weights}
                return table_of(total.mean * len(answered), answered)
            reason = f"{quorum.listed(total.failures)}."
        attempt = len(run.scorings() or [])  # one that no earlier request has had
    notify(f"A table of the scores is missing. {reason}")
    return None


def _attempt(
    run: SavedRun,
    grid: Grid,
    aggregator: Aggregator[Any],
    histograms: Mapping[str, NoisyHistogram],
    fewest: int,
    attempt: int,
) -> Aggregate:
    recipe, first = run.recipe, next(iter(histograms.values()))
    number = recipe.rounds
    if recipe.aggregation == "secure":  # a region keeps the secrets of each sum under its round
        number += 2 * attempt + (1 if first.bands else 2)
    requests = requests_for(run.manifest, number, map(recipe.plan, histograms))
    requests = {n: r.replace(histogram=histograms[n], attempt=attempt) for n, r in requests.items()}
    transport = Transport(grid, preflight.connected(grid), run.settings.federation.timeout)
    task = RoundTask(requests, dict.fromkeys(requests, 1), final_weights(run), fewest, transport)
    contents, earlier = aggregator.configure(task), run.scorings() or []
    asked = {name: histograms[name].noise for name in contents if name in transport.nodes}
    # Under pinned masks a region answers an attempt once, so asking it again releases nothing.
    original = next((each for each in earlier if each.items() & asked.items()), None)
    if not (recipe.aggregation == "pinned" and attempt == 0 and original == asked):
        run.save_scorings([*earlier, asked])  # first: a lost reply was released all the same
    replies = transport.ask("train", contents, partial(aggregator.read, task))
    if recipe.aggregation == "plain":  # the size of a hidden sum may be needed to account for it
        run.save_scorings([*earlier, {n: asked[n] for n in asked if n not in replies.refused}])
    return aggregator.aggregate(task, replies)
