"""A run's noisy scores, and the calibration and threshold that follow from them.

After the last round, the regions release two noisy tables of their held-out rows: how sure the
model is, and then how right. Those are other people than the model was trained on, so the tables
cost the training rows nothing. ε covers all that is here.

Each table is kept among the rounds as soon as it exists, and scores.json is written from there. So
neither an interruption nor a deleted scores.json makes a region answer twice.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.result import Result
from fedpriv.core.settings.run import ThresholdSettings
from fedpriv.datasets.encoding import group_labels
from fedpriv.models.prediction import Predictor
from fedpriv.models.queries import ScoringQuery
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.calibration import Calibration, Residual, ScoreBins, cut_of
from fedpriv.models.tasks.classification import SCORE_BIN_WEIGHT
from fedpriv.models.tasks.correction import Correction, fit_correction
from fedpriv.models.tasks.regression import Regression
from fedpriv.models.tasks.task import Task
from fedpriv.privacy.queries import NoisyHistogram
from fedpriv.privacy.randomness import SecureStream, SeededStream, Stream
from fedpriv.runs import ledgers
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.run import SUMMARY, SavedRun

FILE = "scores.json"
_KEPT = "rounds/scoring.json"

_ROWS_FOR_A_BAND = 12  # times the noise on one count
# A free fit of the calibration needs so many rows, and so many times the noise on one count.
_PLENTY_OF_ROWS, _PLENTY_FOR_THE_NOISE = 2500, 32 * _ROWS_FOR_A_BAND
_FEW_BANDS = 16  # public sizes that fill no more do not promise a free fit
_USUAL_WEIGHT = 0.25  # of a survey's rows, as a share of the cap
_OF_THE_TRAINING = 0.9  # the scoring's μ, which then lies well under the training's curve


class Table(Result):
    """The regions' counts, added up."""

    counts: tuple[float, ...]
    noise: float  # the standard deviation of each
    regions: tuple[str, ...]
    residual: Residual | None = None  # if it was asked for with the bands


class NoisyScores(Result):
    bands: Table | None  # None if the regions did not release it
    calibration: Calibration
    threshold: float
    outcomes: Table | None  # of all rows, and then of each label of each group
    correction: Correction = Correction()


class _Progress(Result):
    """How far the scoring has come."""

    bands: Table | None = None
    ended: bool = False
    scores: NoisyScores | None = None
    scorings: tuple[dict[str, float], ...] = ()  # a simulation's `Scoring.log`


Ask = Callable[[Mapping[str, NoisyHistogram]], Table | None]


@dataclass(frozen=True)
class Scoring:
    """How a run's regions are asked. The noise is by region, and for one table."""

    ask: Ask
    band_noise: Mapping[str, float]  # empty where there is to be no calibration
    outcome_noise: Mapping[str, float]
    # Where the answers stay in this process, `ask` notes its questions here, after all earlier
    # ones. They are then stored in one write with the answers. Any other `ask` logs them itself.
    log: Sequence[dict[str, float]] = ()


def stored_scores(run: SavedRun) -> NoisyScores | None:
    return NoisyScores.from_dict(run.read_json(FILE)) if (run.path / FILE).exists() else None


def final_scores(run: SavedRun) -> NoisyScores | None:
    """Return the run's scores, or None if it is not meant to have any. Raise if it lacks them."""
    if (scores := stored_scores(run)) or not _lacks_scores(run):
        return scores
    fix = "Finish it with `fedpriv resume`."
    if run.manifest.origin == "deployment" and not ((kept := _progress(run)) and kept.ended):
        fix = f"Go on with `fedpriv deploy submit KIT --resume {run.path}`."
    raise FedprivError(
        f"{run.path} has no {FILE}, which holds the model's calibration and threshold: the run "
        "was stopped before it ended, or the file was deleted.",
        fix,
    )


def _lacks_scores(run: SavedRun) -> bool:
    simulated, uncalibrated = run.manifest.origin == "simulation", run.manifest.format == 1
    if (kept := _progress(run)) and not (simulated and uncalibrated):
        return not kept.ended or kept.scores is not None
    if uncalibrated:
        return False
    if simulated:
        ended_without = (run.path / SUMMARY).exists() and not run.scorings()
        return bool(run.settings.dataset.test_share) and not ended_without
    # Regions were asked. The ledgers are noted last, and only noisy tables give margins.
    had_tables = run.results().get("utility", {}).get("margins")
    return bool(run.scorings() and (had_tables or not (run.path / ledgers.FILE).exists()))


def _progress(run: SavedRun) -> _Progress | None:
    return _Progress.from_dict(run.read_json(_KEPT)) if (run.path / _KEPT).exists() else None


def expect_scores(run: SavedRun) -> None:
    """Note that a deployed run is unfinished until `score` has ended."""
    if not _progress(run):
        run.write_json(_KEPT, _Progress().to_dict())


def restore_scores(run: SavedRun) -> NoisyScores | None:
    """Write the charges and scores.json from the kept tables. Return the scores, if it has any."""
    kept = _progress(run) or _Progress()
    if kept.scorings and len(kept.scorings) > len(run.scorings() or []):
        run.save_scorings(kept.scorings)
    if kept.scores:
        run.write_json(FILE, kept.scores.to_dict())
    return stored_scores(run)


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
    fit = bands.fit(2) if calibration == Calibration() else calibration
    own, reached = bands.threshold(fit, wanted)
    if not reached:
        notify(f"No threshold seems to reach threshold.{wanted.given[0]}. This is the nearest.")
    return float(np.clip(expit(calibration(np.array([own]))[0]), 1e-9, 1 - 1e-9))


def score(run: SavedRun, scoring: Scoring, calibrate: bool = True) -> NoisyScores | None:
    """Ask for those of the two tables that the run lacks, and store them with what follows.

    Return None if no region answered.
    """
    task, schema = model_for(run.recipe.architecture).task, run.manifest.table_schema
    colluders, kept = run.recipe.regions[0].colluders, _progress(run) or _Progress()

    def asked(noise: Mapping[str, float], **table: object) -> Table | None:
        terms = {"rows_per_person": schema.rows_per_person, **table}
        if colluders:  # one noise for all, and shares sized for those who then answer
            terms |= {"summed": len(run.recipe.regions), "colluders": colluders}
            noise = dict.fromkeys(noise, max(noise.values(), default=0))
        histograms = {n: NoisyHistogram.from_dict({"noise": s, **terms}) for n, s in noise.items()}
        return scoring.ask(histograms) if histograms else None

    def keep(**progress: object) -> None:
        run.write_json(_KEPT, _Progress(scorings=tuple(scoring.log)).replace(**progress).to_dict())
        if scoring.log:
            run.save_scorings(scoring.log)

    if (earlier := restore_scores(run)) and earlier.outcomes:
        return earlier
    if run.manifest.origin == "deployment":
        expect_scores(run)
    bands = (earlier or kept).bands or kept.bands
    bands = bands or asked(scoring.band_noise, **_band_terms(run, task, scoring.band_noise))
    keep(bands=bands)
    calibration = _calibration(run, bands, task) if bands and calibrate else Calibration()
    try:
        threshold = threshold_for(bands, calibration, run.settings.threshold)
    except FedprivError as error:
        notify(f"{error.cause} The threshold stays at one half.")
        threshold = 0.5
    found = NoisyScores(bands=bands, calibration=calibration, threshold=threshold, outcomes=None)
    if bands and calibrate and isinstance(task, Regression):
        histograms = task.histograms(np.array(bands.counts), bands.noise)
        found = found.replace(correction=fit_correction(*histograms, task.target))
    cut = calibration.raw(cut_of(threshold)) if task.width == 2 else found.correction.cut
    groups = tuple(map(len, group_labels(schema).values()))
    found = found.replace(outcomes=asked(scoring.outcome_noise, cut=cut, groups=groups))
    keep(ended=True, scores=found if bands or found.outcomes else None)
    return restore_scores(run)


def score_simulation(run: SavedRun, calibrate: bool = True) -> None:
    """Ask a simulated run's regions, in this process: masks would cancel, and change nothing."""
    if not run.settings.dataset.test_share:
        return
    from fedpriv.runs.guarantees import gaussian_within_training  # its accountant loads slowly

    noise = gaussian_within_training(run) / _OF_THE_TRAINING
    names, weights = [name for name, count in run.releases().items() if count], final_weights(run)
    log: list[dict[str, float]] = []

    def ask(histograms: Mapping[str, NoisyHistogram]) -> Table:
        answers = []
        for name, terms in histograms.items():
            terms = terms.replace(summed=len(histograms)) if terms.summed else terms
            query = ScoringQuery(run.recipe.architecture, terms)
            rows, stream = truth.load_region(run, name).test, _stream(run, name, terms)
            answers.append(query.mean(query.answer(weights, rows, stream, run.settings), 1))
        log.append({name: terms.noise for name, terms in histograms.items()})
        return table_of(np.sum(answers, axis=0), histograms)

    share = 0.5 if run.manifest.table_schema.groups else 0.75
    for_bands, for_outcomes = (
        dict.fromkeys(names, noise / math.sqrt(s)) for s in (share, 1 - share)
    )
    with run.exclusive():
        restore_scores(run)
        # Tables that are gone stay charged. Only seeded ones come again as they were.
        if _progress(run) or run.settings.randomness != "seeded":
            log.extend(run.scorings() or [])
        score(run, Scoring(ask, for_bands, for_outcomes, log), calibrate)


def table_of(total: Doubles, histograms: Mapping[str, NoisyHistogram]) -> Table:
    """Return the sum of these regions' answers."""
    count = len(histograms)
    variance = sum(
        (terms.noise * terms.reach) ** 2 / (count - terms.colluders if terms.colluders else 1)
        for terms in histograms.values()
    )
    noise, regions = math.sqrt(variance), tuple(histograms)
    if not (slope := next(iter(histograms.values())).residual_slope):
        return Table(counts=total.round(2).tolist(), noise=noise, regions=regions)
    residual = Residual(total=round(float(total[-1]), 2), noise=noise, slope=slope)
    counts = (total[:-1] / SCORE_BIN_WEIGHT).round(2).tolist()
    return Table(counts=counts, noise=noise / SCORE_BIN_WEIGHT, regions=regions, residual=residual)


def _bands(table: Table) -> ScoreBins:
    return ScoreBins(np.reshape(table.counts, (-1, 2)), table.noise, table.residual)


def _calibration(run: SavedRun, table: Table, task: Task) -> Calibration:
    """Return a free fit where held-out rows are plenty, and else one that stays near the model."""
    plan = run.recipe.regions[0]
    if not (task.has_classes and (plan.clip_norm or plan.class_weights)):
        return Calibration()
    if sum(table.counts) >= max(_PLENTY_OF_ROWS, _PLENTY_FOR_THE_NOISE * table.noise):
        return _bands(table).fit(task.width)
    from fedpriv.models.tasks import few_rows  # SciPy's filters load slowly

    priors = few_rows.GENTLY_CLIPPED if run.recipe.architecture.binning else few_rows.HARD_CLIPPED
    if not plan.clips_records or (plan.summed and run.manifest.table_schema.weight):
        priors = few_rows.UNCLIPPED
    first, second = plan.class_weights if plan.class_weights and task.width == 2 else (1, 1)
    return few_rows.fit_few_rows(_bands(table), task.width, priors, math.log(second / first))


def _band_terms(run: SavedRun, task: Task, noise: Mapping[str, float]) -> dict[str, float]:
    """Return what the first table is to hold, going by public sizes and settings.

    Weights leave a table few rows for its noise. Where clipping has also biased the model, the
    bands alone cannot correct its mean, so the sum of the residuals is asked for with them.
    """
    bands = _band_count(run, noise)
    clipped_hard = (
        run.recipe.regions[0].mechanism == "dp_sgd" and not run.recipe.architecture.binning
    )
    weighted_pair = run.manifest.table_schema.weight and task.width == 2
    if not (weighted_pair and clipped_hard and bands <= _FEW_BANDS):
        return {"bands": bands}
    from fedpriv.models.tasks import few_rows  # SciPy's filters load slowly

    return {"bands": bands, "residual_slope": few_rows.HARD_CLIPPED_SLOPE}


def _band_count(run: SavedRun, noise: Mapping[str, float]) -> int:
    """Return as many bands as the rows fill well above the noise, going by public sizes."""
    share = run.settings.dataset.test_share
    rows = sum(run.recipe.plan(name).rows for name in noise) * share / (1 - share)
    rows *= _USUAL_WEIGHT if run.manifest.table_schema.weight else 1
    total = (
        max(noise.values(), default=0)
        if run.recipe.regions[0].summed
        else math.hypot(*noise.values())
    )
    count = next((n for n in (64, 32, 16) if rows >= n * _ROWS_FOR_A_BAND * total), 8)
    # A mean amount hangs on the few largest, which the noise hides if they are spread thinly.
    return max(count // 2, 16) if run.recipe.architecture.amounts else count


def _stream(run: SavedRun, name: str, terms: NoisyHistogram) -> Stream:
    if run.settings.randomness == "secure":
        return SecureStream()
    labels = run.settings.seed, "scores", run.manifest.stream_salt, name
    if terms.bands:
        return SeededStream(*labels, 0)
    # Two runs that train alike and score differently must not share this noise either.
    return SeededStream(*labels, 1, run.settings.threshold.model_dump_json())
