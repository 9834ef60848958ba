"""A run's noisy scores, and the calibration and threshold that follow from them.

After the last round, the regions release two noisy tables of their held-out rows: how sure the
model is, and then how right. Those are other people than the model was trained on, so the tables
cost the training rows nothing. ε covers all that is here.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.result import Result
from fedpriv.core.settings.run import ThresholdSettings
from fedpriv.core.stored import truth
from fedpriv.core.stored.observers import observe
from fedpriv.core.stored.run import SavedRun
from fedpriv.datasets.encoding import group_labels
from fedpriv.models.prediction import Predictor
from fedpriv.models.queries import ScoringQuery
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.calibration import Bands, Calibration, cut_of
from fedpriv.models.tasks.task import Task
from fedpriv.privacy.queries import NoisyHistogram
from fedpriv.privacy.randomness import SecureStream, SeededStream, Stream

FILE = "scores.json"

_ROWS_FOR_A_BAND = 12  # times the noise on one count
_OF_THE_TRAINING = 0.9  # the scoring's μ, which then lies well under the training's curve


class Table(Result):
    """The regions' counts, added up."""

    counts: tuple[float, ...]
    noise: float  # the standard deviation of each
    regions: tuple[str, ...]


class NoisyScores(Result):
    bands: Table | None  # None if the regions did not release it
    calibration: Calibration
    threshold: float
    outcomes: Table | None  # of all rows, and then of each label of each group


Ask = Callable[[Mapping[str, NoisyHistogram]], Table | None]


@dataclass(frozen=True)
class Scoring:
    """How a run's regions are asked. The noise is by region, and for one table."""

    ask: Ask
    band_noise: Mapping[str, float]  # empty where there is to be no calibration
    outcome_noise: Mapping[str, float]


def stored_scores(run: SavedRun) -> NoisyScores | None:
    return NoisyScores.from_dict(run.read_json(FILE)) if (run.path / FILE).exists() else None


def final_weights(run: SavedRun) -> Floats:
    if (weights := observe(run, "model").final_model) is None:
        raise FedprivError(
            f"This copy of {run.path} has no readable model.", "Use a key holder's copy."
        )
    return weights


def predictor_of(run: SavedRun, wanted: ThresholdSettings | None = None) -> Predictor:
    """Return the final model as it is used. A `wanted` threshold replaces the stored one."""
    model, scores = model_for(run.recipe.architecture), stored_scores(run)
    calibration, threshold = Calibration(), 0.5
    if scores:
        calibration, threshold = scores.calibration, scores.threshold
    elif not (wanted and wanted.given):  # without counts, only a probability or a cost can hold
        wanted = run.settings.threshold.replace(recall=None, precision=None)
    if wanted and wanted.given:
        require_two_classes(wanted, model.task)
        threshold = threshold_for(scores.bands if scores else None, calibration, wanted)
    return Predictor(model, final_weights(run), calibration, threshold)


def require_two_classes(wanted: ThresholdSettings, task: Task) -> None:
    if wanted.given and not (task.has_classes and task.width == 2):
        has = f"has {task.width} classes" if task.has_classes else "holds amounts"
        raise FedprivError(
            f"A threshold decides between two classes, and this target {has}.",
            f"Leave threshold.{wanted.given[0]} out.",
        )


def threshold_for(
    table: Table | None, calibration: Calibration, wanted: ThresholdSettings
) -> float:
    if wanted.recall is None and wanted.precision is None:
        return wanted.probability or 1 / (1 + (wanted.cost or 1))
    if table is None:
        raise FedprivError(
            f"threshold.{wanted.given[0]} is read off noisy counts of held-out rows, "
            "and there are none.",
            "Use threshold.probability or threshold.cost.",
        )
    bands = _bands(table)
    own, reached = bands.threshold(bands.fit(2), wanted)
    if not reached:
        notify(f"No threshold seems to reach threshold.{wanted.given[0]}. This is the nearest.")
    return float(np.clip(expit(calibration(np.array([own]))[0]), 1e-9, 1 - 1e-9))


def score(run: SavedRun, scoring: Scoring, calibrate: bool = True) -> NoisyScores | None:
    """Ask for the two tables, and store them with what follows. None if no region answered."""
    task, schema = model_for(run.recipe.architecture).task, run.manifest.table_schema
    colluders = run.recipe.regions[0].colluders

    def asked(noise: Mapping[str, float], **table: object) -> Table | None:
        terms = {"rows_per_person": schema.rows_per_person, **table}
        if colluders:  # one noise for all, and shares sized for those who then answer
            terms |= {"summed": len(run.recipe.regions), "colluders": colluders}
            noise = dict.fromkeys(noise, max(noise.values(), default=0))
        histograms = {n: NoisyHistogram.from_dict({"noise": s, **terms}) for n, s in noise.items()}
        return scoring.ask(histograms) if histograms else None

    bands = asked(scoring.band_noise, bands=_band_count(run, scoring.band_noise))
    calibration, wanted = Calibration(), run.settings.threshold
    distorted = run.settings.mechanism.adds_noise or run.settings.train.class_weights
    if bands and calibrate and distorted and task.has_classes:
        calibration = _bands(bands).fit(task.width)
    try:
        threshold = threshold_for(bands, calibration, wanted)
    except FedprivError as error:
        notify(f"{error.cause} The threshold stays at one half.")
        threshold = 0.5
    cut = calibration.raw(cut_of(threshold)) if task.width == 2 else 0.0
    groups = tuple(map(len, group_labels(schema).values()))
    outcomes = asked(scoring.outcome_noise, cut=cut, groups=groups)
    if not (bands or outcomes):
        return None
    found = NoisyScores(
        bands=bands, calibration=calibration, threshold=threshold, outcomes=outcomes
    )
    run.write_json(FILE, found.to_dict())
    return found


def score_simulation(run: SavedRun, calibrate: bool = True) -> None:
    """Ask a simulated run's regions, in this process: masks would cancel, and change nothing."""
    if not run.settings.dataset.test_share:
        return
    from fedpriv.runs.guarantees import gaussian_within_training  # its accountant loads slowly

    noise = gaussian_within_training(run) / _OF_THE_TRAINING
    names, weights = [name for name, count in run.releases().items() if count], final_weights(run)
    released: list[dict[str, float]] = []

    def ask(histograms: Mapping[str, NoisyHistogram]) -> Table:
        answers = []
        for name, terms in histograms.items():
            terms = terms.replace(summed=len(histograms)) if terms.summed else terms
            query = ScoringQuery(run.recipe.architecture, terms)
            rows, stream = truth.load_region(run, name).test, _stream(run, name, len(released))
            answers.append(query.mean(query.answer(weights, rows, stream, run.settings), 1))
        released.append({name: terms.noise for name, terms in histograms.items()})
        run.save_scorings(released)  # nothing has left this process, so a repeat replaces it
        return table_of(np.sum(answers, axis=0), histograms)

    share = 0.5 if run.manifest.table_schema.groups else 0.75
    for_bands, for_outcomes = (
        dict.fromkeys(names, noise / math.sqrt(s)) for s in (share, 1 - share)
    )
    score(run, Scoring(ask, for_bands, for_outcomes), calibrate)


def table_of(total: Doubles, histograms: Mapping[str, NoisyHistogram]) -> Table:
    """Return the sum of these regions' answers."""
    count = len(histograms)
    variance = sum(
        (terms.noise * terms.reach) ** 2 / (count - terms.colluders if terms.colluders else 1)
        for terms in histograms.values()
    )
    return Table(
        counts=total.round(2).tolist(), noise=math.sqrt(variance), regions=tuple(histograms)
    )


def _bands(table: Table) -> Bands:
    return Bands(np.reshape(table.counts, (-1, 2)), table.noise)


def _band_count(run: SavedRun, noise: Mapping[str, float]) -> int:
    """Return as many bands as the rows fill well above the noise, going by public sizes."""
    rows = sum(run.recipe.plan(name).rows for name in noise) * 3 / 7
    total = (
        max(noise.values(), default=0)
        if run.recipe.regions[0].summed
        else math.hypot(*noise.values())
    )
    return next((n for n in (64, 32, 16) if rows >= n * _ROWS_FOR_A_BAND * total), 8)


def _stream(run: SavedRun, name: str, number: int) -> Stream:
    if run.settings.randomness == "secure":
        return SecureStream()
    # Two runs that train alike and score differently must not share this noise either.
    labels = run.manifest.stream_salt, name, number, run.settings.threshold.model_dump_json()
    return SeededStream(run.settings.seed, "scores", *labels[: 3 + number])
