"""A run's results as typed values. `Summary` holds them all, and is stored as summary.json.

A new kind of attack adds its own type to `AttackResult`; a new score is an optional field.
"""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args

from pydantic import BeforeValidator, Field, WrapSerializer

from fedpriv.attacks.audit.result import Audit
from fedpriv.attacks.membership.result import Membership, Strongest, strongest
from fedpriv.attacks.results import Attribute, Inconsistency, Inversion, Leakage, TrapReconstruction
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json, damaged
from fedpriv.core.metrics import MetricName
from fedpriv.core.result import Estimate, Result, Skipped
from fedpriv.core.settings.base import Observer
from fedpriv.core.settings.run import AttackName
from fedpriv.models.own import Way

if TYPE_CHECKING:
    from fedpriv.store.run import SavedRun

LEDGERS = "ledgers.json"


class RegionSizes(Result):
    train: int
    test: int | None  # a deployment's coordinator is not told


class DatasetSummary(Result):
    name: str
    rows: int
    fingerprint: str
    regions: dict[str, RegionSizes]


class TrainingSummary(Result):
    rounds: int
    learning_rate: float
    batch_size: int
    aggregation: str
    seconds_per_round: float
    bytes_to_regions: int
    bytes_from_regions: int
    failures: dict[str, dict[str, str]]  # by round and region, the reason


class UtilityScores(Result):
    """On held-out rows. None means not measured, or not defined for the task."""

    accuracy: float | None
    f1: float | None
    auc: float | None
    majority_accuracy: float | None
    precision: float | None = None
    recall: float | None = None
    average_precision: float | None = None
    log_loss: float | None = None
    calibration_error: float | None = None
    r2: float | None = None
    rmse: float | None = None
    mae: float | None = None
    constant: dict[MetricName, float | None] = Field(default_factory=dict)  # seeing no feature

    @classmethod
    def of_metrics(cls, metrics: Mapping[MetricName, float | None], **more: Any) -> Self:
        always = dict.fromkeys(("accuracy", "f1", "auc", "majority_accuracy"))
        return cls.from_dict({**always, **{str(k): v for k, v in metrics.items()}, **more})

    def of(self, metric: MetricName) -> float | None:
        found: float | None = getattr(self, metric)
        return found

    def constant_of(self, metric: MetricName) -> float | None:
        return self.majority_accuracy if metric == "accuracy" else self.constant.get(metric)


class UtilityByRound(Result):
    """From round 0 on. Only the last model is calibrated."""

    accuracy: tuple[float, ...] = ()
    f1: tuple[float, ...] = ()
    score: tuple[float, ...] = ()  # by the run's metric, if that is neither


class GroupScores(Result):
    rows: float
    positives: float | None = None  # with two classes, the rows of the second
    score: Estimate | None  # by `Utility.group_metric`
    false_alarms: Estimate | None = None  # the fraction of the first class predicted as the second
    misses: Estimate | None = None


class Utility(UtilityScores):
    metric: MetricName = "accuracy"  # what the run is judged by
    threshold: float | None = None
    deciles: tuple[tuple[float, float], ...] = ()  # each tenth's mean probability and true rate
    weighted_by: str | None = None  # the column by which each row counts
    regions: dict[str, UtilityScores] = Field(default_factory=dict)
    by_round: UtilityByRound | None = None
    group_metric: MetricName = "accuracy"
    everyone: GroupScores | None = None
    groups: dict[str, dict[str, GroupScores]] = Field(default_factory=dict)  # by column and label
    # Scores from noisy counts, such as a deployment's coordinator has, come with these.
    noise_margin: float | None = None  # of the accuracy
    margins: dict[MetricName, float | None] = Field(default_factory=dict)
    margins_cover_sample: bool = False  # or else they are for the noise alone
    scored_by: tuple[str, ...] = ()
    note: str | None = None

    @property
    def score(self) -> float | None:
        return self.of(self.metric)

    def estimate(self, metric: MetricName) -> Estimate | None:
        """Return a score with its 95% interval, if it has one. Every page shows this one."""
        if (value := self.of(metric)) is None:
            return None
        if metric == self.group_metric and self.everyone and self.everyone.score:
            return Estimate(value, self.everyone.score.low, self.everyone.score.high)
        if not (
            margin := self.margins.get(metric, self.noise_margin if metric == "accuracy" else 0)
        ):
            return Estimate(value)
        least = -math.inf if metric == "r2" else 0.0
        most = math.inf if metric in ("rmse", "mae", "log_loss") else 1.0
        return Estimate(value, max(value - margin, least), min(value + margin, most))

    @property
    def curve(self) -> tuple[float, ...]:
        """The run's metric after each round."""
        return getattr(self.by_round, self.metric, self.by_round.score) if self.by_round else ()


class BaselineScores(Result):
    alone: float | None
    federated: float | None
    pooled: float | None
    refined: float | None = None  # the federated model, refined on the region's own rows
    chosen: Way | None = None  # the one that a region's cross-validation picks
    own: float | None = None  # the score of that one
    losses: dict[str, float | None] = Field(default_factory=dict)  # the same, by `loss_of`


class WithoutNoise(Result):
    accuracy: float
    by_round: tuple[float, ...]


class Comparison(Result):
    """The run beside its baselines, by one metric. A gain is positive where the run is better."""

    metric: MetricName
    regions: dict[str, BaselineScores]
    overall: BaselineScores
    without_noise: tuple[float, ...] = ()  # after each round
    gains: dict[str, Estimate] = Field(default_factory=dict)  # over each region alone
    overall_gain: Estimate | None = None
    own_gain: Estimate | None = None  # of each region's chosen model, over the region alone
    # What the noise cost each group, by `Utility.group_metric`.
    group_costs: dict[str, dict[str, Estimate]] = Field(default_factory=dict)


class Baselines(Result):
    """The first three fields are accuracies, whatever the run is judged by."""

    regions: dict[str, BaselineScores]
    overall: BaselineScores
    without_noise: WithoutNoise | None
    noised: dict[str, bool]  # for each field of BaselineScores, whether its model had noise
    note: str
    by_metric: Comparison | None = None

    @property
    def judged(self) -> Comparison:
        curve = self.without_noise.by_round if self.without_noise else ()
        return self.by_metric or Comparison(
            metric="accuracy", regions=self.regions, overall=self.overall, without_noise=curve
        )


class RegionPrivacy(Result):
    epsilon: float | None  # None where nothing is guaranteed
    epsilon_rdp: float | None
    rdp_order: float | None
    noise_multiplier: float
    clip_norm: float | None
    sample_rate: float
    steps: int
    rounds: int
    # Of a deployed region's accuracy counts. Stored as null if they had no noise.
    epsilon_scoring: float | None = None
    epsilon_without_aggregation: float | None = None  # as in `Privacy`
    # Of `rounds`, those that counted: each a Gaussian of this multiplier, and none of the `steps`.
    counting_rounds: int = 0
    counting_noise_multiplier: float | None = None


class Privacy(Result):
    mechanism: str
    delta: float
    epsilon: float | None  # the worst region's
    unit: str
    neighbours: str
    caveats: dict[str, str]
    regions: dict[str, RegionPrivacy]
    # Under `distributed`: how many regions may help the server for `epsilon` to hold, and the ε
    # that is left if the aggregation fails, so that only a region's own share of the noise remains.
    colluders: int | None = None
    epsilon_without_aggregation: float | None = None


def _unfold(stored: Any) -> Any:
    if isinstance(stored, dict) and "observer" in stored:
        return stored.get("observers") or {stored["observer"]: stored}
    return stored


def _fold(stored: dict[Observer, Json]) -> Json:
    """Return the stored form: the first tested observer's result, holding all if there are more."""
    first = min(stored.values(), key=lambda result: "skipped" in result)
    return {**first, "observers": stored} if len(stored) > 1 else first


AttackResult = (
    Membership | Inversion | Attribute | Audit | TrapReconstruction | Inconsistency | Skipped
)
ByObserver = Annotated[
    dict[Observer, AttackResult],
    BeforeValidator(_unfold),
    WrapSerializer(lambda results, dump: _fold(dump(results))),
]


def save_attack(run: "SavedRun", name: str, *results: AttackResult) -> None:
    run.save_result(name, _fold({each.observer: each.to_dict() for each in results}))


class SavedResults(Result):
    """All that a run's results/ folder holds so far."""

    baselines: Baselines | None = None
    leakage: Leakage | None = None
    utility: Utility | None = None
    attacks: dict[str, ByObserver]

    @classmethod
    def of(cls, run: "SavedRun") -> Self:
        stored = run.results()
        attacks = {name: stored.pop(name) for name in get_args(AttackName) if name in stored}
        try:
            return cls.from_dict({**stored, "attacks": attacks})
        except FedprivError as error:
            raise damaged(run.path / "results") from error


class Summary(Result):
    format: int
    command: str
    run: str | None = None  # the run's id; the first summaries have neither it nor a checksum
    dataset: DatasetSummary
    training: TrainingSummary
    baselines: Baselines | None = None
    leakage: Leakage | None = None
    utility: Utility
    privacy: Privacy
    attacks: dict[str, ByObserver]
    sha256: str | None = None

    def findings(self) -> Iterator[tuple[str, AttackResult]]:
        """Yield each attack's name with its result, once for each observer."""
        return ((name, one) for name, each in self.attacks.items() for one in each.values())

    def first(self, attack: str) -> AttackResult | None:
        """Return the attack's result for the first observer for whom it ran."""
        return next((one for one in self.attacks.get(attack, {}).values() if one.ran), None)

    @property
    def refuted(self) -> bool:
        """Whether any result shows that the run's guarantee does not hold."""
        leaks = self.leakage is not None and self.leakage.refuted
        return leaks or any(result.refuted for _, result in self.findings())

    @property
    def strongest(self) -> dict[Observer, Strongest]:
        """The strongest membership attack of each observer that was tested."""
        return strongest(self.attacks)


class LedgerState(Result):
    epsilon: float | None  # None after a release without any guarantee
    limit: float | None
    delta: float


class Ledgers(Result):
    """What the regions' ledgers held when a deployed run ended, other runs included."""

    regions: dict[str, LedgerState]  # those that answered


def stored_ledgers(run: "SavedRun") -> Ledgers | None:
    return Ledgers.from_dict(run.read_json(LEDGERS)) if (run.path / LEDGERS).exists() else None
