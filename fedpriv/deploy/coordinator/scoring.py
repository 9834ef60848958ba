"""After the last round: which nodes are asked for their scores, and with how much noise."""

import math
from collections.abc import Mapping
from functools import partial

from flwr.serverapp import Grid

from fedpriv.core.files import digest
from fedpriv.core.progress import notify
from fedpriv.deploy.coordinator import preflight
from fedpriv.deploy.protocol import Introduction
from fedpriv.jobs.scoring import CALIBRATION_COSTS, ScoringNoise, least_node_noise, node_noise
from fedpriv.queries.scores import CalibrationQuery
from fedpriv.runs.estimates import noisy_utility
from fedpriv.runs.results import LEDGERS, Ledgers, LedgerState
from fedpriv.runs.scores import score, stored_scores
from fedpriv.store.run import SavedRun
from fedpriv.strategies.loop import RoundLoop


def ask_for_scores(run: SavedRun, loop: RoundLoop, grid: Grid) -> None:
    """Store the calibration and the scores, from those whose policy lets such counts leave."""
    greet = partial(
        preflight.greet, grid, schema_digest=digest(run.manifest.regions_schema.to_dict())
    )
    said = greet(run.recipe.names, timeout=loop.timeout).valid
    willing = {name: own for name, own in said.items() if "accuracy" in own.policy.metrics}
    score(run, _noise(run, willing), partial(loop.complete, grid=grid))
    note_ledgers(run, greet(list(said), timeout=loop.timeout).valid)
    found = stored_scores(run)
    scored = found.outcomes.regions if found and found.outcomes else ()
    if left_out := [name for name in run.recipe.names if name not in scored]:
        notify(f"The scores leave out {', '.join(left_out)}: absent, or kept home by policy.")
    if not (found and found.bands):
        notify("The probabilities are not calibrated: that needs the regions' counts, and budget.")
    if found and found.outcomes:
        run.save_result("utility", noisy_utility(run, found).to_dict())


def _noise(run: SavedRun, willing: Mapping[str, Introduction]) -> ScoringNoise:
    """A calibration from some regions alone would not be everyone's, so all must pay for it."""
    recipe, delta = run.recipe, run.settings.mechanism.delta
    plans = [recipe.plan(name) for name in willing]
    # A resumed run keeps its first choice, where the regions would repeat their answers for free.
    repeatable = (asked.queries.values() for asked in run.log().requests if asked.repeatable)
    if earlier := [query for each in repeatable for query in each if query.part == "test"]:
        calibrates = any(isinstance(query, CalibrationQuery) for query in earlier)
    else:
        both = {p.name: [(least_node_noise(recipe, p), 1 + CALIBRATION_COSTS)] for p in plans}
        calibrates = all(said.affords([*both[name]]) for name, said in willing.items())
    noise = {plan.name: node_noise(recipe, plan, delta, calibrates) for plan in plans}
    finer = {n: each / math.sqrt(CALIBRATION_COSTS) for n, each in noise.items() if calibrates}
    smallest_sum = max((said.policy.min_regions for said in willing.values()), default=1)
    return ScoringNoise(finer, noise, smallest_sum)


def note_ledgers(run: SavedRun, said: Mapping[str, Introduction]) -> None:
    """Record what each region says that it has spent."""
    states = {}
    for name, own in said.items():
        figures = own.tally.epsilon(own.policy) if own.same_unit else math.inf, own.policy.limit
        epsilon, limit = (each if math.isfinite(each) else None for each in figures)
        states[name] = LedgerState(epsilon=epsilon, limit=limit, delta=own.policy.delta)
    run.write_json(LEDGERS, Ledgers(regions=states).to_dict())
