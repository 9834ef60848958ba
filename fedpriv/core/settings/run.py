"""Everything that describes one run."""

from typing import Literal

from fedpriv.core.settings.attacks import (
    AttributeSettings,
    CanarySettings,
    InversionSettings,
    LeakageSettings,
    MembershipSettings,
)
from fedpriv.core.settings.base import Count, Frozen, Natural
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.core.settings.training import (
    AggregationSettings,
    FederationSettings,
    MechanismSettings,
    ModelSettings,
    TrainerName,
    TrainSettings,
)


class ReportSettings(Frozen):
    show_rows: bool = False  # embed real people's rows, beside those that `inversion` rebuilt


MembershipAttack = Literal[
    "loss", "gap", "shadow", "lira", "rmia", "update_cosine", "update_regression"
]
AttackName = Literal[MembershipAttack, "canary", "inversion", "attribute"]


class Resources(Frozen):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Count = 1  # per job: networks this small gain little from more
    memory_mb: Count = 512  # working memory for stacked training


class Settings(Resources):
    dataset: DatasetSettings = DatasetSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    trainer: TrainerName = "opacus"
    mechanism: MechanismSettings = MechanismSettings()
    aggregation: AggregationSettings = AggregationSettings()
    federation: FederationSettings = FederationSettings()
    engine: Literal["local", "ray"] = "local"
    randomness: Literal["seeded", "secure"] = "seeded"
    seed: Natural = 0
    out: str | None = None

    attacks: tuple[AttackName, ...] = (
        "loss",
        "gap",
        "shadow",
        "lira",
        "update_regression",
        "inversion",
    )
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


# What decides the releases. Every other setting may change after training.
TRAINING_SECTIONS = ("dataset", "model", "train", "mechanism", "aggregation", "federation")
