"""The life of a run after its creation: train, evaluate, attack, summarise."""

import json

import safetensors.numpy

from fedpriv.app import curator, engines
from fedpriv.attacks.results import Attribute, Inversion
from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.run import TRAINING_SECTIONS, Settings, usual_attacks
from fedpriv.models.hardware import use_threads
from fedpriv.runs import explain
from fedpriv.runs.estimates import noisy_utility
from fedpriv.runs.guarantees import marks
from fedpriv.runs.measures import dispatch
from fedpriv.runs.measures.utility import utility
from fedpriv.runs.results import AttackResult, SavedResults, Summary
from fedpriv.runs.scores import (
    lacks_scores,
    predictor_of,
    restore_scores,
    score_simulation,
    stored_scores,
)
from fedpriv.runs.summary import write_summary
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.older import verify
from fedpriv.store.run import SavedRun

_SCORING = ("metric", "threshold")


def complete(run: SavedRun) -> Summary:
    """Do whatever a new or interrupted run still lacks, and return its summary."""
    verify(run)
    if run.manifest.origin == "simulation":
        engines.train(run)
    elif run.finished_rounds() < run.recipe.rounds:
        raise FedprivError(
            f"{run.path} is an unfinished run of a deployment.",
            "Continue it with `fedpriv deploy submit`, or in the Flower app that started it.",
        )
    return finish(run)


def finish(run: SavedRun) -> Summary:
    """Export and score the trained model, and run the attacks that have no result yet."""
    use_threads(run.settings.threads)
    curator.forget(run)
    restore_scores(run)
    if run.manifest.origin == "simulation" and lacks_scores(run):
        truth.require_records(run)
        for outdated in ("results/utility.json", explain.FILE):  # if earlier scores were lost
            (run.path / outdated).unlink(missing_ok=True)
        score_simulation(run)
    run.mark_answered()
    _export_model(run)
    settings, saved = run.settings, SavedResults.of(run)
    done = {name for name, results in saved.attacks.items() if all(map(_settled, results.values()))}
    missing = settings.replace(
        attacks=[name for name in settings.attacks if name not in done],
        baselines=settings.wants_baselines and not saved.baselines,
        leakage={} if saved.leakage and not saved.leakage.refuted else settings.leakage,
    )
    return _measure(run, missing)


def _settled(result: AttackResult) -> bool:
    """A failed audit runs again, so that resuming cannot turn its failure into a success."""
    return not (result.refuted or (isinstance(result, Inversion | Attribute) and result.partial))


def attack_defaults(run: SavedRun) -> Settings:
    """Where a later attack's settings start from: the run's own attacks, and nothing else."""
    attacks = run.settings.attacks or usual_attacks(run.settings.mechanism.name)
    return run.settings.replace(attacks=attacks, baselines=False, leakage={})


def attack(run: SavedRun, settings: Settings) -> Summary:
    """Run the attacks in `settings` on the saved rounds. Other results stay as they are."""
    for key in (*TRAINING_SECTIONS, "seed", "trainer", "engine", "randomness", "out", *_SCORING):
        if getattr(settings, key) != getattr(run.settings, key):
            raise FedprivError(
                f"A saved run's {key} cannot change.", "Train a new one with `fedpriv run`."
            )
    run.require_finished()
    # Find a damaged file now, not after an hour of attacks.
    SavedResults.of(run), run.rounds(), run.log()
    verify(run)
    dispatch.check(settings, run.recipe, run.manifest.table_schema)
    use_threads(settings.threads)
    return _measure(run, settings)


def _measure(run: SavedRun, settings: Settings) -> Summary:
    if run.in_a_study and (scores := stored_scores(run)) and scores.outcomes:
        run.save_result("utility", noisy_utility(run, scores).to_dict())
    # A deployment's coordinator holds no records, and keeps the figures that regions sent.
    elif "utility" not in run.results() or (
        run.manifest.origin == "deployment" and truth.known_regions(run)
    ):
        run.save_result("utility", utility(run).to_dict())
    try:
        dispatch.measure(run, settings)
    finally:
        summary = write_summary(run)
    return summary


def _export_model(run: SavedRun) -> None:
    if observe(run, "model").final_model is not None:
        predictor = predictor_of(run)
        state = predictor.model.exported(predictor.weights, *predictor.calibration.line)
        notes = {"caveats": json.dumps(marks(run))}
        if correction := predictor.correction.to_dict():
            notes["correction"] = json.dumps(correction)
        content = safetensors.numpy.save(state, notes)
        files.write_atomically(run.path / "model.safetensors", content)
