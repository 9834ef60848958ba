"""The largest and smallest values that a new setting may have. docs/settings.md lists them.

They stand apart from the settings' types, so that a stored run opens whatever it was given.
"""

from collections.abc import Iterable

from fedpriv.core.errors import FedprivError

MOST_JOBS = 10_000

# Within these, noise times clip norm times rate stays far from both ends of float32.
_SCALE = (1e-9, 1e9)
_LIMITS: dict[str, tuple[float, float]] = {
    "train.rounds": (1, 100_000),
    "train.local_epochs": (1, 10_000),
    "train.local_steps": (1, 1_000_000),
    "train.batch_size": (1, 1e9),
    "train.learning_rate": (1e-30, 1e38),
    "mechanism.noise_multiplier": _SCALE,
    "mechanism.clip_norm": _SCALE,
    "mechanism.epsilon": (1e-9, 1e12),
    "mechanism.delta": (1e-100, 1),
    "dataset.rows_per_person": (1, 10_000),
    "dataset.header_row": (1, 1e9),
    "dataset.skip_rows": (1, 1e9),
    "dataset.footer_rows": (1, 1e9),
    "dataset.skew": _SCALE,
    "federation.timeout": (0, 1e9),
    "threads": (1, 1024),
    "memory_mb": (1, 1e9),
    "membership.shadows": (1, 10_000),
    "membership.effort": (1e-9, 1e6),
    "membership.noise_factor": _SCALE,
    "inversion.iterations": (1, 1_000_000),
    "leakage.trials": (1, 1_000_000),
}


def require_within_limits(values: Iterable[tuple[str, object]]) -> None:
    """Refuse a value that would overflow, or never finish. Zero is left to the setting's type."""
    for key, value in values:
        least, most = _LIMITS.get(key, (-float("inf"), float("inf")))
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, int | float) and each and not least <= each <= most:
                end = f"at most {_shown(most)}" if each > most else f"at least {_shown(least)}"
                raise FedprivError(f"{key} cannot be {each}.", f"It must be {end}.")


def _shown(limit: float) -> str:
    return f"{limit:,.0f}" if 1 <= limit <= 1e6 else f"{limit:g}"
