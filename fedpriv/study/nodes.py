"""A study whose regions are real nodes, behind a coordinator's kit."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.core.progress import notify
from fedpriv.core.settings.overrides import with_values
from fedpriv.core.settings.run import Settings
from fedpriv.core.settings.training import SMALLEST_SUM
from fedpriv.deploy.coordinator import preflight, session
from fedpriv.deploy.coordinator.gathering import ready_regions
from fedpriv.deploy.coordinator.preflight import Grid
from fedpriv.deploy.coordinator.scoring import note_ledgers
from fedpriv.deploy.kits.kit import CoordinatorKit
from fedpriv.deploy.protocol import Introduction
from fedpriv.jobs.job import Job
from fedpriv.store.run import Manifest, SavedRun
from fedpriv.store.study_ledger import Entry
from fedpriv.strategies.aggregation.pinned.server import PinnedAggregator
from fedpriv.strategies.loop import RoundLoop
from fedpriv.study.folder import StudyFolder

_AGAIN = "What was paid for is kept. Once that is put right, ask the same question again."
_PAID_OUT = 0.98  # of a policy's ε, at least: see `privacy/switch.py`


@dataclass(frozen=True)
class Federation:
    """The regions of a kit, while the coordinator is connected to them."""

    kit: CoordinatorKit
    grid: Grid
    said: dict[str, Introduction]  # by those that are there

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.kit.admitted())

    @property
    def sizes(self) -> dict[str, int]:
        return {name: self.said[name].rows if name in self.said else 1 for name in self.names}

    @property
    def mu_of_sizes(self) -> float:
        """The most that a region has spent on telling its size, if it declared none."""
        return max((own.size.mu for own in self.said.values() if own.size), default=0.0)

    @property
    def colluders(self) -> int | None:
        """How many regions may help the server, if the regions can share the noise."""
        return preflight.can_share_noise(self.said)

    def settings_for_sums(self) -> Settings:
        return with_values({}, {"randomness": "secure", **self._aggregation()})

    def best_training(self) -> dict[str, Any]:
        return _mechanism(self.colluders) | self._aggregation()

    def require(self, manifest: Manifest, job: Job) -> None:
        preflight.require_job_fits(manifest, job, self.said)

    def complete(self, run: SavedRun, job: Job) -> None:
        """Ask the job's rounds, and note what each region's ledger holds afterwards."""
        loop = preflight.deployment(run)
        finish = self._resume if loop.log.requests else self._ask_new
        note_ledgers(run, finish(loop, job))

    def train(self, settings: Settings, target: str) -> SavedRun:
        from fedpriv.deploy.coordinator import submit  # a table need not load what training needs

        return submit.submit(
            self.kit, settings, lambda _: contextlib.nullcontext(self.grid), target
        )

    def _ask_new(self, loop: RoundLoop, job: Job) -> dict[str, Introduction]:
        """The regions have just passed `require`, so they are sent nothing but the rounds."""
        ready = {name: own.roster for name, own in self.said.items() if own.roster}
        loop.aggregators["pinned"] = PinnedAggregator(loop.run, ready)
        loop.complete(job, self.grid)
        rounds = [asked.queries for asked in loop.log.requests]
        return {
            name: own.after(queries[name] for queries in rounds if name in queries)
            for name, own in self.said.items()
        }

    def _resume(self, loop: RoundLoop, job: Job) -> dict[str, Introduction]:
        """Only the regions know which rounds they have repeated for nothing, so they are asked."""
        loop.complete(job, self.grid)
        names, schema_digest = list(self.said), loop.manifest.schema_digest
        return preflight.greet(self.grid, names, schema_digest, loop.timeout).valid

    def _aggregation(self) -> dict[str, Any]:
        """Return the aggregation that hides the most, and a quorum that lets some drop out."""
        policies, there = [said.policy for said in self.said.values()], len(self.said)
        smallest = max(SMALLEST_SUM, *(policy.min_regions for policy in policies))
        hidden = there >= smallest and all("secure" in each.aggregations for each in policies)
        name = "pinned" if self.colluders else "secure" if hidden else "plain"
        fewest = 1 if name == "plain" else max(smallest, (self.colluders or 0) + 1)
        quorum = min(max(math.ceil(2 * len(self.names) / 3), fewest), there)
        return {"aggregation": name, "federation.quorum": quorum}


def chosen_for(stored: Settings) -> dict[str, Any]:
    """Return the part of a stored model's settings that `Federation.best_training` chooses."""
    is_shared = stored.mechanism.name == "distributed"
    sums = {"aggregation": stored.aggregation.name, "federation.quorum": stored.federation.quorum}
    return _mechanism(stored.mechanism.colluders if is_shared else None) | sums


def _mechanism(colluders: int | None) -> dict[str, Any]:
    if colluders:
        return {"mechanism": "distributed", "mechanism.colluders": colluders}
    return {"mechanism": "dp_sgd"}


def usual_colluders(regions: int) -> int | None:
    """Return what `Federation.colluders` is for new kits that have pinned their roster."""
    return 1 if regions >= SMALLEST_SUM else None


@contextlib.contextmanager
def connected(study: StudyFolder) -> Iterator[Federation]:
    assert study.kit is not None
    with _resumable(), greeted(study.kit) as federation:
        _pay_for_sizes(study, federation.mu_of_sizes)
        if not federation.colluders and len(federation.said) >= SMALLEST_SUM:
            notify(
                "Each region adds all of the noise, which makes the answer less precise. They "
                "share it once all have pinned one roster: see `fedpriv deploy roster`."
            )
        yield federation


def _pay_for_sizes(study: StudyFolder, told: float) -> None:
    """A region that declared no size tells it with noise, and the study's ε counts that once."""
    if math.isinf(told):
        raise FedprivError(
            "A region has joined for a trial and told its exact size, so no ε holds for a study.",
            "Use kits that joined without --test-seed.",
        )
    paid = math.hypot(*(e.mu for e in study.ledger.read().entries if e.kind == "regions"))
    if told > paid * (1 + 1e-9):
        mu = math.sqrt(told**2 - paid**2)
        study.ledger.add(Entry(kind="regions", words="The regions' sizes", planned=mu, mu=mu))


@contextlib.contextmanager
def greeted(kit: CoordinatorKit) -> Iterator[Federation]:
    with session.connect(kit) as grid:
        timeout = Settings().federation.timeout
        yield Federation(kit, grid, ready_regions(kit, grid, timeout))


def resume_training(study: StudyFolder, run: SavedRun) -> None:
    from fedpriv.deploy.coordinator import submit

    assert study.kit is not None
    with _resumable():
        submit.resume(study.kit, run, session.connect)


def regions_budget(kit: CoordinatorKit) -> tuple[float, float]:
    """Return an ε that every region's whole budget pays for, and the smallest of their δ."""
    with greeted(kit) as federation:
        policies = [said.policy for said in federation.said.values()]
    if math.isinf(epsilon := min(policy.limit for policy in policies)):
        raise FedprivError(
            "No region's policy sets a limit, so the study needs a budget of its own.",
            f"Give it one with `fedpriv study {kit.folder} --epsilon E`.",
        )
    return float(f"{_PAID_OUT * epsilon:.3g}"), min(policy.delta for policy in policies)


@contextlib.contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except RunStopped as error:
        raise RunStopped(error.cause, _AGAIN) from error
