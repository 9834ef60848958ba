"""A sweep's folder: sweep.json lists the jobs, and each job is a run in a numbered folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json
from fedpriv.core.stored.run import MANIFEST, REQUESTS, SWEEP, SavedRun, claim
from fedpriv.runs.guarantees import composed_epsilon, worst
from fedpriv.runs.integrity import verify
from fedpriv.runs.summary import read_summary

FORMAT = 1
FILE = SWEEP
_FAILURE = "failure.json"


@dataclass(frozen=True)
class Job:
    folder: Path
    overrides: tuple[str, ...]
    run: SavedRun | None  # None if it failed before training
    summary: Json | None  # None if it did not finish training
    failure: str | None


@dataclass(frozen=True)
class Sweep:
    path: Path
    experiment: str | None
    command: str
    jobs: tuple[Job, ...]

    @staticmethod
    def create(
        path: Path, experiment: str | None, command: str, jobs: Sequence[Sequence[str]]
    ) -> None:
        content = {"format": FORMAT, "experiment": experiment, "command": command, "jobs": jobs}
        claim(path)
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
            return Sweep(path, content["experiment"], content["command"], tuple(jobs))
        except (KeyError, TypeError) as error:
            raise files.damaged(path / FILE) from error

    def finished(self) -> list[tuple[SavedRun, Json]]:
        return [(job.run, job.summary) for job in self.jobs if job.run and job.summary]

    def spend(self) -> Json:
        """A sweep on real data spends budget too: each table's runs, composed. Failed ones count.

        `epsilon` covers the runs that have a guarantee. The others are only counted.
        """
        runs = [job.run for job in self.jobs if job.run]
        protected = [
            run for run in runs if all(plan.noise_multiplier for plan in run.recipe.regions)
        ]
        delta = min((run.settings.mechanism.delta for run in runs), default=None)
        # Different settings can read the same people, so only the bundled tables count as apart.
        tables = {run.settings.dataset.name for run in protected}
        epsilons = [
            composed_epsilon(
                [run for run in protected if run.settings.dataset.name == table], delta
            )
            for table in tables
            if delta
        ]
        # What a damaged run spent is unknown, and a total without it would be too low.
        damaged = sum(job.run is None and (job.folder / REQUESTS).exists() for job in self.jobs)
        return {
            **({"damaged_runs": damaged} if damaged else {}),
            "epsilon": worst(epsilons) if epsilons and not damaged else None,
            "delta": delta,
            "protected_runs": len(protected),
            "unprotected_runs": len(runs) - len(protected),
        }


def describe_spend(spend: Json) -> str:
    text = "Every run of a sweep spends budget."
    if spend["epsilon"] is not None:
        text += (
            f" Together the {spend['protected_runs']} noisy runs spend ε = {spend['epsilon']:.3g}"
            f" at δ = {spend['delta']:g} in the worst region."
        )
    if count := spend.get("damaged_runs"):
        text += f" The total is unknown, because {count} of the runs cannot be read."
    if count := spend["unprotected_runs"]:
        text += f" With the {count} without noise, the sweep as a whole has no guarantee."
    return text


def note_failure(folder: Path, message: str) -> None:
    files.write_json(folder / _FAILURE, {"format": FORMAT, "message": message})


def clear_failure(folder: Path) -> None:
    (folder / _FAILURE).unlink(missing_ok=True)


def open_job(folder: Path) -> SavedRun:
    run = SavedRun.open(folder)
    if (own := Path(run.settings.out or "").name) != folder.name:
        raise FedprivError(
            f"{folder} holds the run of another job, which was written as {own}.",
            "Put the job's own folder back.",
        )
    verify(run)
    run.requests()
    return run


def _job(folder: Path, overrides: tuple[str, ...]) -> Job:
    run, summary, failure = None, None, None
    try:
        if (folder / _FAILURE).exists():
            failure = str(files.read_json(folder / _FAILURE).get("message"))
        if (folder / MANIFEST).exists():
            run = open_job(folder)
            summary = read_summary(run) if (folder / "summary.json").exists() else None
    except FedprivError as error:
        failure = str(error)
    if summary is None and failure is None:
        failure = "It did not finish. Continue with `fedpriv resume`."
    return Job(folder, overrides, run, summary, failure)
