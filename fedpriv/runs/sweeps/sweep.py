"""A sweep's folder: sweep.json lists the jobs, and each job is a run in a numbered folder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.metrics import METRICS, MetricName
from fedpriv.core.settings.base import Frozen, stored_when_set
from fedpriv.core.settings.overrides import flat, overrides
from fedpriv.core.settings.run import TRAINING_SECTIONS, Settings
from fedpriv.runs.bounds import RunResults
from fedpriv.runs.draft_log import spent_on_drafts
from fedpriv.runs.estimates import noisy_utility
from fedpriv.runs.guarantees import composed_epsilon, is_exploratory, worst
from fedpriv.runs.results import Summary, Utility
from fedpriv.runs.scores import stored_scores
from fedpriv.runs.summary import read_summary
from fedpriv.store.older import verify
from fedpriv.store.run import MANIFEST, REQUESTS, SWEEP, SavedRun, claim

FORMAT = 2  # from 2 on, a job on a user's table is private unless its words say otherwise
FILE = SWEEP
_FAILURE = "failure.json"


@dataclass(frozen=True, eq=False)
class Job:
    folder: Path
    overrides: tuple[str, ...]
    run: SavedRun | None  # None if it failed before training
    summary: Summary | None  # None if it did not finish training
    failure: str | None
    refuted: bool = False  # whether a measurement contradicted its training, on any seed
    metric: MetricName = "accuracy"  # what it is compared with the other jobs by

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def is_private(self) -> bool:
        if self.run is None or is_exploratory(self.run):
            return False
        return self.run.settings.randomness == "secure" and self.run.settings.mechanism.guarantees

    @cached_property
    def results(self) -> RunResults | None:
        return RunResults(self.run, self.summary) if self.run and self.summary else None


class SweepSpend(Frozen):
    # Whether earlier scores chose later settings in a way that `epsilon` does not cover.
    adaptive: bool = stored_when_set(False)
    damaged_runs: int = stored_when_set(0)
    epsilon: float | None  # of the runs that have a guarantee; the others are only counted
    epsilon_without_aggregation: float | None = stored_when_set()  # if any shares its noise
    delta: float | None
    protected_runs: int
    unprotected_runs: int


@dataclass(frozen=True)
class Sweep:
    path: Path
    experiment: str | None
    command: str
    jobs: tuple[Job, ...]
    adaptive: bool = False  # whether a sweeper chose each job from the scores of those before
    format: int = FORMAT

    @staticmethod
    def create(
        path: Path, experiment: str | None, command: str, jobs: Sequence[Sequence[str]]
    ) -> None:
        content = {"format": FORMAT, "experiment": experiment, "command": command, "jobs": jobs}
        claim(path)
        files.write_json(path / FILE, content)

    @staticmethod
    def add_trials(path: Path, jobs: Sequence[Sequence[str]]) -> None:
        """List a sweeper's next jobs. Done before they start, so that the total misses none."""
        content = files.read_versioned(path / FILE, FORMAT)
        content |= {"jobs": [*content["jobs"], *jobs], "adaptive": True}
        files.write_json(path / FILE, content)

    @staticmethod
    def open(path: Path | str) -> "Sweep":
        path = Path(path)
        if not (path / FILE).exists():
            raise FedprivError(
                f"{path} is not a sweep: it has no {FILE}.",
                "Name the folder that `fedpriv run -m` or an experiment printed.",
            )
        content = files.read_versioned(path / FILE, FORMAT)
        try:
            jobs = [_job(path / str(n), tuple(job)) for n, job in enumerate(content["jobs"])]
            if (path / str(len(jobs)) / MANIFEST).exists():  # a run that the total would leave out
                raise files.damaged(path / FILE)
            found = Sweep(path, content["experiment"], content["command"], _mark_refuted(jobs))
        except (KeyError, TypeError) as error:
            raise files.damaged(path / FILE) from error
        own = (job.summary.utility.metric for job in jobs if job.summary)
        found = replace(found, adaptive=bool(content.get("adaptive")), format=content["format"])
        return found.judged_by(next(own, "accuracy"))

    def judged_by(self, metric: MetricName) -> "Sweep":
        """Return the sweep with one metric for all jobs whose kind of target it fits."""

        def of(job: Job) -> MetricName:
            own = job.summary.utility.metric if job.summary else metric
            return metric if METRICS[own].for_regression == METRICS[metric].for_regression else own

        return replace(self, jobs=tuple(replace(job, metric=of(job)) for job in self.jobs))

    @property
    def is_private(self) -> bool:
        """Whether some job protects its rows for real, so that a choice among them must too."""
        return any(job.is_private for job in self.jobs)

    def for_choosing(self) -> "Sweep":
        """Return the sweep with each private job's noisy scores, which its ε covers, as its own."""
        if not self.is_private:
            return self
        jobs = tuple(_with_noisy_scores(job) if job.is_private else job for job in self.jobs)
        metrics = (job.summary.utility.metric for job in jobs if job.is_private and job.summary)
        return replace(self, jobs=jobs).judged_by(next(metrics, "accuracy"))

    def finished(self) -> list[RunResults]:
        return [job.results for job in self.jobs if job.results]

    def _search_is_covered(self) -> bool:
        """A sweeper reads noisy scores of private jobs, but may not choose what they spend."""
        runs = [job.run for job in self.jobs if job.run]
        budgets = {(r.settings.mechanism.epsilon, r.settings.mechanism.delta) for r in runs}
        is_fixed = len(budgets) == 1 and all(run.settings.mechanism.epsilon for run in runs)
        return self.format > 1 and is_fixed and all(job.is_private for job in self.jobs if job.run)

    def spend(self) -> SweepSpend:
        """Return what the runs spend together: each table's, composed. Failed ones count."""
        runs = [job.run for job in self.jobs if job.run]
        protected = [
            run
            for run in runs
            if all(plan.noise_multiplier for plan in run.recipe.regions) and not is_exploratory(run)
        ]
        delta = min((run.settings.mechanism.delta for run in runs), default=None)
        # Different settings can read the same people, so only the bundled tables count as apart.
        tables = {run.settings.dataset.name for run in protected}
        groups = [[run for run in protected if run.settings.dataset.name == t] for t in tables]
        shared = any(run.settings.mechanism.name == "distributed" for run in protected)
        # What a damaged run spent is unknown, and a total without it would be too low.
        damaged = sum(job.run is None and (job.folder / REQUESTS).exists() for job in self.jobs)

        drafts = spent_on_drafts(self.path)

        def total(aggregated: bool) -> float | None:
            if damaged or not (groups and delta):
                return None
            return worst([composed_epsilon(group, delta, aggregated, drafts) for group in groups])

        return SweepSpend(
            adaptive=self.adaptive and not self._search_is_covered(),
            damaged_runs=damaged,
            epsilon=total(aggregated=True),
            epsilon_without_aggregation=total(aggregated=False) if shared else None,
            delta=delta,
            protected_runs=len(protected),
            unprotected_runs=len(runs) - len(protected),
        )


def _with_noisy_scores(job: Job) -> Job:
    if job.run is None or job.summary is None:
        return job
    if scores := stored_scores(job.run):
        utility = noisy_utility(job.run, scores)
    else:
        utility = Utility.of_metrics({}, metric=job.run.settings.metric or "accuracy")
    return replace(job, summary=job.summary.model_copy(update={"utility": utility}))


def training_words(run: SavedRun) -> tuple[str, ...]:
    """Return the settings that decide a run's training on its table, however they were typed."""
    keys = (key for key in (*TRAINING_SECTIONS, "threshold") if key != "dataset")
    sections = {key: getattr(run.settings, key) for key in keys}
    return tuple(overrides(Settings().replace(**sections)))


def _mark_refuted(jobs: Sequence[Job]) -> tuple[Job, ...]:
    """Mark all seeds of a training as refuted if one is, since they have the same mechanism."""

    def training(job: Job) -> object:
        return (job.run.manifest.fingerprint, training_words(job.run)) if job.run else None

    failed = [training(job) for job in jobs if job.summary and job.summary.refuted]
    return tuple(replace(job, refuted=bool(failed) and training(job) in failed) for job in jobs)


def is_refuted_in_sweep(run: SavedRun) -> bool:
    """Return whether the run is a sweep's job whose training was contradicted on any seed."""
    try:
        sweep = Sweep.open(run.path.resolve().parent)
    except FedprivError:
        return False
    return any(job.refuted and job.folder == run.path.resolve() for job in sweep.jobs)


def note_failure(folder: Path, message: str) -> None:
    files.write_json(folder / _FAILURE, {"format": 1, "message": message})


def clear_failure(folder: Path) -> None:
    (folder / _FAILURE).unlink(missing_ok=True)


def open_job(folder: Path, words: Sequence[str]) -> SavedRun:
    """Return the run in a job's folder, if it is the one that the job's words ask for."""
    run = SavedRun.open(folder)
    used = {key.removesuffix(".name"): value for key, value in flat(run.settings.to_full_dict())}
    asked = dict(word.split("=", 1) for word in words)
    if Path(run.settings.out or "").name != folder.name or any(
        _differs(text, used.get(key)) for key, text in asked.items()
    ):
        raise FedprivError(
            f"{folder} holds the run of another job.", "Put the job's own folder back."
        )
    verify(run)
    run.log()
    return run


def _differs(text: str, value: object) -> bool:
    """Compare a number or a plain name. Anything else would take Hydra to read."""
    if isinstance(value, str):
        return text.isidentifier() and text != "null" and text != value
    try:
        return float(text) != (float(value) if isinstance(value, int | float) else None)
    except ValueError:
        return False


def _job(folder: Path, words: tuple[str, ...]) -> Job:
    run, summary, failure = None, None, None
    try:
        if (folder / _FAILURE).exists():
            failure = str(files.read_json(folder / _FAILURE).get("message"))
        if (folder / MANIFEST).exists():
            run = open_job(folder, words)
            summary = read_summary(run) if (folder / "summary.json").exists() else None
    except FedprivError as error:
        failure = str(error)
    if summary is None and failure is None:
        failure = "It did not finish. Continue with `fedpriv resume`."
    return Job(folder, words, run, summary, failure)
