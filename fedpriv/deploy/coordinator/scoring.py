"""After the last round: ask the regions for their noisy tables of held-out rows."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from fedpriv.core.progress import notify
from fedpriv.core.settings.training import AggregationName
from fedpriv.core.stored.run import SavedRun
from fedpriv.deploy.coordinator import preflight
from fedpriv.deploy.coordinator.preflight import Grid
from fedpriv.deploy.protocol import Introduction
from fedpriv.models.queries import CALIBRATION_COSTS, scoring_noise
from fedpriv.privacy.budget import cost, total_at
from fedpriv.privacy.queries import NoisyHistogram
from fedpriv.runs import ledgers
from fedpriv.runs.estimates import noisy_utility
from fedpriv.runs.scores import Scoring, Table, final_weights, score, table_of
from fedpriv.strategies import quorum
from fedpriv.strategies.aggregation.base import RoundTask
from fedpriv.strategies.aggregation.kinds import AGGREGATORS
from fedpriv.strategies.messages import requests_for
from fedpriv.strategies.transport import Transport


def ask_for_scores(run: SavedRun, grid: Grid) -> None:
    """Store the calibration and the scores, from those whose policy lets such counts leave."""
    recipe, settings = run.recipe, run.settings
    timeout, delta = settings.federation.timeout, settings.mechanism.delta
    said = preflight.greet(grid, recipe.names, run.manifest.schema_digest, timeout).valid
    willing = [recipe.plan(name) for name, own in said.items() if "accuracy" in own.policy.metrics]
    # A calibration from some regions alone would not be everyone's.
    calibrates = all(preflight.can_calibrate(recipe, plan, said[plan.name]) for plan in willing)
    noise = {plan.name: scoring_noise(recipe, plan, delta, calibrates) for plan in willing}
    finer = {
        name: each / math.sqrt(CALIBRATION_COSTS) for name, each in noise.items() if calibrates
    }
    earlier = len(run.scorings() or [])
    found = score(run, Scoring(partial(_ask, run, grid), finer, noise))
    _note_ledgers(run, said, (run.scorings() or [])[earlier:])
    scored = found.outcomes.regions if found and found.outcomes else ()
    if left_out := [name for name in recipe.names if name not in scored]:
        notify(f"The scores leave out {', '.join(left_out)}: absent, or kept home by policy.")
    if not (found and found.bands):
        notify("The probabilities are not calibrated: that needs the regions' counts, and budget.")
    if found and found.outcomes:
        run.save_result("utility", noisy_utility(run, found).to_dict())


def _note_ledgers(
    run: SavedRun, said: Mapping[str, Introduction], since: Sequence[Mapping[str, float]]
) -> None:
    """Record what each region said that it had spent, and the scorings that it was asked since."""
    states, rows = {}, run.manifest.table_schema.rows_per_person
    for name, own in said.items():
        asked = [NoisyHistogram(noise=s[name], rows_per_person=rows) for s in since if name in s]
        spent = own.budget.spent + sum(cost(each, own.order) for each in asked)
        figures = spent - total_at(own.order, 0, own.policy.delta), own.policy.limit
        epsilon, limit = (each if math.isfinite(each) else None for each in figures)
        states[name] = ledgers.LedgerState(epsilon=epsilon, limit=limit, delta=own.policy.delta)
    run.write_json(ledgers.FILE, ledgers.Ledgers(regions=states).to_dict())


def _ask(run: SavedRun, grid: Grid, histograms: Mapping[str, NoisyHistogram]) -> Table | None:
    recipe, first = run.recipe, next(iter(histograms.values()))
    kind: AggregationName = "pinned" if first.summed else "plain"
    fewest = quorum.smallest_sum(run.settings) if first.summed else 1
    requests = requests_for(run.manifest, recipe.rounds, map(recipe.plan, histograms))
    requests = {
        n: r.replace(histogram=histograms[n], aggregation=kind) for n, r in requests.items()
    }
    transport = Transport(grid, preflight.connected(grid), run.settings.federation.timeout)
    task = RoundTask(requests, dict.fromkeys(requests, 1), final_weights(run), fewest, transport)
    aggregator, earlier = AGGREGATORS[kind](), run.scorings() or []
    try:
        contents = aggregator.configure(task)
        asked = {name: histograms[name].noise for name in contents if name in transport.nodes}
        run.save_scorings([*earlier, asked])  # first: a lost reply was released all the same
        replies = transport.ask("train", contents, partial(aggregator.read, task))
        if not first.summed:  # the size of a shared sum is needed to account for it
            run.save_scorings([*earlier, {n: asked[n] for n in asked if n not in replies.refused}])
        total = aggregator.aggregate(task, replies)
    except quorum.RoundFailed as failure:
        notify(f"A table of the scores is missing. {failure}")
        return None
    if not isinstance(total.mean, np.ndarray):
        return None
    return table_of(total.mean * len(total.weights), {n: histograms[n] for n in total.weights})
