"""A run's noisy scores in scores.json, and the model that they calibrate.

The tables are saved as rounds first, so that neither an interruption nor a deleted scores.json
makes a region answer twice.
"""

import math
from collections.abc import Callable

from fedpriv.app import engines
from fedpriv.core.arrays import Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.run import ThresholdSettings
from fedpriv.jobs.job import Job
from fedpriv.jobs.scoring import NoisyScores, Scoring, ScoringNoise, threshold_for
from fedpriv.models.prediction import Predictor
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.calibration import Calibration
from fedpriv.models.tasks.correction import Correction
from fedpriv.models.tasks.task import Task
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun

FILE = "scores.json"

_OF_THE_TRAINING = 0.9  # the scoring's μ, which then lies well under the training's curve


def stored_scores(run: SavedRun) -> NoisyScores | None:
    """Return the run's scores, unless it has none yet or no region has given any."""
    if not (run.path / FILE).exists():
        return None
    scores = NoisyScores.from_dict(run.read_json(FILE))
    return scores if scores.bands or scores.outcomes else None


def lacks_scores(run: SavedRun) -> bool:
    return run.manifest.scored and not (run.path / FILE).exists()


def final_scores(run: SavedRun) -> NoisyScores | None:
    """Return the run's scores, or None if it is not meant to have any. Raise if it lacks them."""
    if not lacks_scores(run):
        return stored_scores(run)
    fix = "Finish it with `fedpriv resume`."
    if run.manifest.origin == "deployment" and not _from_saved_rounds(run):
        fix = f"Go on with `fedpriv deploy submit KIT --resume {run.path}`."
    raise FedprivError(
        f"{run.path} has no {FILE}, which holds the model's calibration and threshold: the run "
        "was stopped before it ended, or the file was deleted.",
        fix,
    )


def restore_scores(run: SavedRun) -> None:
    """Write a missing scores.json from the saved rounds, if the last table is among them."""
    if not (run.path / FILE).exists() and (scores := _from_saved_rounds(run)):
        run.write_json(FILE, scores.to_dict())


def _from_saved_rounds(run: SavedRun) -> NoisyScores | None:
    if not (saved := run.saved_rounds(Scoring.folder, run.log())):
        return None
    job = Scoring(run.manifest, final_weights(run))
    job.resume(saved)
    return scores if (scores := job.result()).outcomes else None


def score(run: SavedRun, noise: ScoringNoise, complete: Callable[[Job], None]) -> None:
    """Ask for the tables that the run lacks, by way of `complete`, and store what follows."""
    if (earlier := stored_scores(run)) and earlier.outcomes:
        return
    job = Scoring(run.manifest, final_weights(run), noise, earlier.bands if earlier else None)
    complete(job)
    run.write_json(FILE, job.result().to_dict())


def score_simulation(run: SavedRun) -> None:
    """Score a simulated run in this process, at a noise that leaves its ε as it is."""
    if not run.settings.dataset.test_share:
        return
    from fedpriv.runs.guarantees import gaussian_within_training  # its accountant loads slowly

    both = gaussian_within_training(run) / _OF_THE_TRAINING
    released = run.log().released()
    trained = [name for name in run.recipe.names if name in released]
    for_calibration = 0.5 if run.manifest.table_schema.groups else 0.75  # of the two tables' μ²
    noise = ScoringNoise(
        calibration=dict.fromkeys(trained, both / math.sqrt(for_calibration)),
        accuracy=dict.fromkeys(trained, both / math.sqrt(1 - for_calibration)),
    )
    score(run, noise, lambda job: engines.complete_here(run, job))


def final_weights(run: SavedRun) -> Floats:
    if (weights := observe(run, "model").final_model) is None:
        raise FedprivError(
            f"This copy of {run.path} has no readable model.", "Use a key holder's copy."
        )
    return weights


def predictor_of(run: SavedRun, wanted: ThresholdSettings | None = None) -> Predictor:
    """Return the final model as it is used. A `wanted` threshold replaces the stored one."""
    weights = final_weights(run)
    model, scores = model_for(run.recipe.architecture), final_scores(run)
    calibration, threshold, correction = Calibration(), 0.5, Correction()
    if scores:
        calibration, threshold, correction = scores.calibration, scores.threshold, scores.correction
    elif not (wanted and wanted.given):  # without counts, only a probability or a cost can hold
        wanted = run.settings.threshold.replace(recall=None, precision=None)
    if wanted and wanted.given:
        require_two_classes(wanted, model.task)
        threshold = threshold_for(scores.bands if scores else None, calibration, wanted)
    return Predictor(model, weights, calibration, threshold, correction)


def require_two_classes(wanted: ThresholdSettings, task: Task) -> None:
    if wanted.given and not (task.has_classes and task.width == 2):
        has = f"has {task.width} classes" if task.has_classes else "holds amounts"
        raise FedprivError(
            f"A threshold decides between two classes, and this target {has}.",
            f"Leave threshold.{wanted.given[0]} out.",
        )
