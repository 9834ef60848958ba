"""Run `inconsistency` through the real protocol, on throw-away copies of a run."""

import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedpriv.app import engines
from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active.inconsistency import dead_model, tampered, tricks
from fedpriv.attacks.results import Attempt, Inconsistency, Trick
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import RunStopped
from fedpriv.core.rows import RegionRows
from fedpriv.jobs.fedavg import FedAvg
from fedpriv.jobs.training import Training, initial_round
from fedpriv.queries.by_recipe import first_step
from fedpriv.runs.measures.malicious_server.replays import simulated_regions
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun

_SINGLED_OUT = 0.9  # from this fraction of the sum on
_UNREADABLE = "The server got a ciphertext. A region's key would open it."
_NOT_CANCELLED = "do not cancel"  # in the message on masks; any other stop is no defence


def measure_inconsistency(run: SavedRun) -> Iterator[Inconsistency]:
    """Try each trick on a throw-away copy of the first training round."""
    if run.recipe.aggregation == "plain":
        raise CannotAttack("aggregation=plain shows the server every region's update anyway.")
    regions, attempts = simulated_regions(run), []
    honest, _ = _one_round(run, regions, None)
    for trick in tricks(run.recipe):
        fraction, stopped = _one_round(run, regions, trick)
        alone = (fraction or 0) >= _SINGLED_OUT
        attempts.append(Attempt(trick=trick, part=fraction, stopped=stopped, singled_out=alone))
    note = "An update that is singled out still has its region's own noise, if there is any."
    yield Inconsistency(
        observer="malicious_server",
        honest=honest,
        attempts=tuple(attempts),
        knowledge="The attacker sends one region other terms than the rest, in one round of the "
        "real protocol. No region helps it.",
        note=note if any(each.singled_out for each in attempts) else "",
    )


def _one_round(
    run: SavedRun, regions: list[RegionRows], trick: Trick | None
) -> tuple[float | None, str | None]:
    """Return how much of the server's sum is one region's update, or else why it gets nothing."""
    recipe, last = run.recipe, first_step(run.recipe)
    target = recipe.asked(last)[0].name
    plans = [tampered(plan, trick, plan.name == target) for plan in recipe.regions]
    manifest = run.manifest.replace(
        id=uuid.uuid4().hex,
        settings=run.settings.replace(trainer="fused", randomness="seeded"),
        recipe=recipe.replace(regions=plans, schedule=recipe.schedule[:last], server=None),
    )

    class Malicious(FedAvg):
        def model_to_send(self, server_round: int, region: str, model: Floats) -> Floats:
            spared = trick != "models" or region == target or server_round < last
            return model if spared else dead_model(recipe.architecture)

    with tempfile.TemporaryDirectory(dir=truth.private_folder(run)) as folder:
        with SavedRun.create(Path(folder), manifest) as copy:
            copy.save_round(initial_round(manifest))
            for region in regions:
                truth.save_region(copy, region)
        try:
            engines.complete_here(copy, Training(copy.recipe, "fused", Malicious(), copy.round(0)))
        except RunStopped as error:
            if trick and _NOT_CANCELLED in error.cause:
                return None, "The masks did not cancel."
            raise CannotAttack(f"The round failed for another reason. {error.cause}") from error
        if not (seen := observe(copy, "server").rounds):
            return None, _UNREADABLE
        own = observe(copy, "region", target).rounds[-1].updates[target]
        return _fraction_of(seen[-1].aggregate, seen[-1].weights[target] * own.astype(float)), None


def _fraction_of(aggregate: Doubles, term: Doubles) -> float:
    """Return ‖term‖² / (‖term‖² + ‖aggregate - term‖²): 1 if the aggregate is that term alone."""
    own, rest = (float(np.square(each).sum()) for each in (term, aggregate - term))
    return own / (own + rest) if own else 0.0
