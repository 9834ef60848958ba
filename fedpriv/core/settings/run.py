"""Everything that describes one run: its sections, and how each attack runs."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fedpriv.core.errors import FedprivError
from fedpriv.core.metrics import MetricName
from fedpriv.core.settings.base import (
    SAFE_SCALE,
    Count,
    Fraction,
    Frozen,
    Natural,
    NonNegative,
    Observer,
    Positive,
    ProperFraction,
    stored_when_set,
    within,
)
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.core.settings.training import (
    AggregationSettings,
    FederationSettings,
    MechanismSettings,
    ModelSettings,
    TrainerName,
    TrainSettings,
)


class MembershipSettings(Frozen):
    known_share: Fraction = 1.0  # of each region's records that are on the attacker's list
    # Who attacks, where an attack has a choice. None leaves each attack its usual observers.
    observers: Annotated[tuple[Observer, ...], Field(min_length=1)] | None = None
    # None: as `effort` allows.
    shadows: Annotated[int, Field(strict=True, ge=4), within(4, 10_000)] | None = None
    online: bool = True  # whether lira and rmia use shadows that trained on the candidate
    # Input noise that regularises shadow's attack network.
    noise_factor: Annotated[NonNegative, SAFE_SCALE] = 0.0
    effort: Annotated[Positive, within(1e-9, 1e6)] = 1.0  # scales the work that an attack may spend
    list_exposed: Natural = 0  # how many of the most exposed records to list in private/


class CanarySettings(Frozen):
    # None: as many as the mechanism and the model make quick.
    count: Annotated[int, Field(strict=True, ge=16, le=1_000_000)] | None = None
    region: str | None = None  # whose mechanism is audited; None is the one with the largest ε
    # Repeated trials under distributed. None: 2,500, or none if `count` is given.
    trials: Natural | None = stored_when_set()


# The search holds a matrix with a line and a column for each row.
BatchRows = Annotated[int, Field(strict=True, ge=1, le=2048)]


class InversionSettings(Frozen):
    # None: the server, and for a binned model a region too.
    observer: Literal["server", "region"] | None = stored_when_set()
    round: Count = 1  # the first round whose updates are attacked
    updates: Count = 7  # how many to attack, from that round on
    max_rows: BatchRows = 128  # updates that cover more give way to a replay
    replay_rows: BatchRows = 8
    restarts: Annotated[int, Field(strict=True, ge=2, le=64)] = 4  # confidence needs two
    iterations: Annotated[Count, within(1, 1_000_000)] = 300
    known_rows: Natural = 2000  # other people's rows that the attacker holds


class AttributeSettings(Frozen):
    column: str | None = None  # None tries each column, and reports the one that leaks most
    people: Annotated[int, Field(strict=True, ge=2)] = 4000  # members, and as many others


_FEWEST_TRIALS = 20


class LeakageSettings(Frozen):
    # Replays, each with and without the record. 0 measures nothing.
    trials: Annotated[Natural, within(1, 1_000_000)] = 0
    rounds: Count = 1  # replayed in each trial, from the first on
    confidence: Annotated[float, Field(strict=True, ge=0.5, lt=1)] = 0.95

    @model_validator(mode="after")
    def _refuse_too_few(self) -> Self:
        if 0 < self.trials < _FEWEST_TRIALS:
            raise FedprivError(
                f"leakage.trials={self.trials} is too few to fit an attacker and test it.",
                f"Use at least {_FEWEST_TRIALS}; 200 is a good start.",
            )
        return self


class ThresholdSettings(Frozen):
    """When to predict the second of two classes. With none of these, above one half."""

    probability: ProperFraction | None = None
    recall: ProperFraction | None = None
    precision: ProperFraction | None = None
    cost: Positive | None = None  # of a missed case, in false alarms

    @property
    def given(self) -> list[str]:
        return [name for name, value in self if value is not None]

    @model_validator(mode="after")
    def _refuse_several(self) -> Self:
        if len(self.given) > 1:
            first, second, *_ = self.given
            raise FedprivError(
                f"threshold.{first} and threshold.{second} both set the threshold.", "Give one."
            )
        return self


class ReportSettings(Frozen):
    show_rows: bool = False  # embed real people's rows, beside those that `inversion` rebuilt


MembershipAttack = Literal[
    "loss", "gap", "shadow", "lira", "rmia", "update_cosine", "update_regression"
]
ActiveAttack = Literal["trap_membership", "trap_reconstruction", "inconsistency"]
AttackName = Literal[MembershipAttack, "canary", "inversion", "attribute", ActiveAttack]


def usual_attacks(mechanism: object) -> tuple[AttackName, ...]:
    """Under shared noise a round is one step, which makes the last two quick."""
    honest: tuple[AttackName, ...] = ("loss", "gap", "shadow", "lira", "update_regression")
    more: tuple[AttackName, ...] = ("trap_reconstruction", "canary")
    return (*honest, "inversion", "trap_membership", *(more if mechanism == "distributed" else ()))


class Resources(Frozen):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    # Per job: networks this small gain little from more.
    threads: Annotated[Count, within(1, 1024)] = 1
    memory_mb: Annotated[Count, within(1, 1e9)] = 512  # working memory for stacked training


class Settings(Resources):
    dataset: DatasetSettings = DatasetSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    trainer: TrainerName = "opacus"
    mechanism: MechanismSettings = MechanismSettings()
    aggregation: AggregationSettings = AggregationSettings()
    federation: FederationSettings = FederationSettings()
    engine: Literal["local", "ray"] = "local"
    randomness: Literal["seeded", "secure"] = "seeded"  # but secure for noise on a user's table
    seed: Natural = 0
    out: str | None = None
    metric: MetricName | None = None  # what verdicts, sweeps and `select` judge by
    threshold: ThresholdSettings = ThresholdSettings()

    attacks: tuple[AttackName, ...] = usual_attacks("dp_sgd")
    membership: MembershipSettings = MembershipSettings()
    canary: CanarySettings = CanarySettings()
    inversion: InversionSettings = InversionSettings()
    attribute: AttributeSettings = AttributeSettings()
    leakage: LeakageSettings = LeakageSettings()
    # Also train without noise: federated, each region alone, and pooled. None: unless attacks=[].
    baselines: bool | None = None
    report: ReportSettings = ReportSettings()

    @property
    def wants_baselines(self) -> bool:
        return bool(self.attacks) if self.baselines is None else self.baselines

    @property
    def hides_updates_without_noise(self) -> bool:
        """Whether nothing but the sum protects a region's update."""
        return self.aggregation.name != "plain" and not self.mechanism.guarantees

    @property
    def is_full_batch(self) -> bool:
        """Whether each round is one step on all rows, which the server then takes with momentum."""
        shared = self.mechanism.name == "distributed"
        return shared or (self.model.is_binned and not self.train.sets_local_steps)

    @model_validator(mode="before")
    @classmethod
    def _default_by_choice(cls, content: Any) -> Any:
        """Fill in the defaults that depend on the table, the mechanism or the model."""
        if not isinstance(content, dict):
            return content
        keys = ("dataset", "mechanism", "model", "train", "aggregation")
        given = [content.get(key, {}) for key in keys]
        if not all(isinstance(section, dict | Frozen) for section in given):
            return content
        dataset, mechanism, model, train, aggregation = map(dict, given)
        shared = mechanism.get("name") == "distributed"
        if train.get("rounds") is None:
            network = model.get("name", "dense") in ("dense", "module")
            train["rounds"] = 30 if network and not shared else None
        if aggregation.get("name") is None:
            aggregation["name"] = "pinned" if shared else "plain"
        if (randomness := content.get("randomness")) is None:
            noisy = mechanism.get("name") not in ("none", "sparse")
            randomness = "secure" if noisy and dataset.get("name") == "table" else "seeded"
        if content.get("attacks") is None:
            content = content | {"attacks": usual_attacks(mechanism.get("name"))}
        return content | {"train": train, "aggregation": aggregation, "randomness": randomness}

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        mechanism, aggregation = self.mechanism.name, self.aggregation.name
        if mechanism == "distributed" and aggregation != "pinned":
            raise FedprivError(
                "Under mechanism=distributed a region adds only a share of the noise, and "
                f"aggregation={aggregation} {_WHY_NOT_SHARED[aggregation]}.",
                "Leave aggregation out: it is then pinned.",
            )
        if mechanism == "distributed" and self.train.sets_local_steps:
            raise FedprivError(
                "Under mechanism=distributed a round is one step on all of a region's rows: "
                "a second local step would start from a model with too little noise.",
                "Leave out train.batch_size, train.local_steps and train.local_epochs.",
            )
        if self.model.is_binned:
            _require_countable(self)
        return self


_WHY_NOT_SHARED = {
    "plain": "would show the server each share",
    "secure": "lets a server that lies about drop-outs open a single share",
    "ckks": "lets any key holder open a single share",
}


def _require_countable(settings: Settings) -> None:
    """Refuse what a model that begins with a counting round cannot work with."""
    model, mechanism = f"model={settings.model.name}", settings.mechanism
    if mechanism.name in ("gaussian", "sparse") or mechanism.share not in (None, 1):
        raise FedprivError(
            f"{model} needs whole sums over records, and {mechanism.name} "
            "with these settings clips or thins the finished update.",
            "Use mechanism=distributed, dp_sgd or none, without mechanism.share.",
        )
    if settings.aggregation.name == "ckks":
        raise FedprivError(
            f"{model} needs a server that reads the sums, and aggregation=ckks hides them.",
            "Use aggregation=pinned, secure or plain.",
        )
    if settings.model.regions and settings.hides_updates_without_noise:
        raise FedprivError(
            "With model.regions, a sum shows each region's own part, so without noise "
            f"aggregation={settings.aggregation.name} would hide too little.",
            "Add noise, or leave model.regions out.",
        )
    if settings.train.rounds == 1:
        raise FedprivError(
            f"{model} spends its first round on counting, so train.rounds=1 would train nothing.",
            "Use 2 or more, or leave it out.",
        )


# What decides the releases. Every other setting may change after training.
TRAINING_SECTIONS = ("dataset", "model", "train", "mechanism", "aggregation", "federation")
