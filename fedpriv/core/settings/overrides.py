"""Settings as the KEY=VALUE words of a command line, and the limits that a new value must keep.

The limits stand apart from the settings' types, so that a stored run opens whatever it was given.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import unknown_key
from fedpriv.core.settings.run import Settings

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


_PLAIN = re.compile(r"[A-Za-z_/][A-Za-z0-9_./-]*")
_KEYWORDS = ("true", "false", "null", "inf", "nan")


def repeat_command(settings: Settings) -> str:
    """The command that trains the same run again, into a new folder."""
    return shlex.join(["fedpriv", "run", *overrides(settings.replace(out=None))])


def overrides(settings: Settings) -> list[str]:
    """Each setting that is not at its default, which may depend on the three main choices."""
    choices = ("dataset", "mechanism", "model")
    chosen = {name: {"name": getattr(settings, name).name} for name in choices}
    chosen["model"]["path"] = settings.model.path
    defaults = dict(flat(Settings.from_dict(chosen).to_dict()))
    defaults.pop("model.path", None)
    defaults |= {f"{name}.name": getattr(Settings(), name).name for name in choices}
    return [
        f"{key.removesuffix('.name')}={literal(value)}"
        for key, value in flat(settings.to_dict())
        if key not in defaults or value != defaults[key]
    ]


def with_values(content: dict[str, Any], values: Mapping[str, Any]) -> Settings:
    """Settings from `content`, with each dotted key set. `mechanism` means `mechanism.name`."""
    known = Settings.dotted_fields()
    for key, value in values.items():
        *sections, last = (f"{key}.name" if f"{key}.name" in known else key).split(".")
        if key not in known and f"{key}.name" not in known and ".".join(sections) not in known:
            raise unknown_key(key, list(known))
        section = content
        for name in sections:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise unknown_key(key, list(known))
        section[last] = _plain(value)
    settings = Settings.from_dict(content)
    require_within_limits(pair for pair in flat(settings.to_dict()) if pair[0] in values)
    return settings


def _plain(value: Any) -> Any:
    """Return NumPy's and pandas' values, and paths, as Python's own."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def literal(value: object) -> str:
    """`value` in the grammar of an override. Text stays text, whatever it holds."""
    if isinstance(value, list):
        return f"[{','.join(map(literal, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if not isinstance(value, str) or (_PLAIN.fullmatch(value) and value.lower() not in _KEYWORDS):
        return str(value)
    # Backslashes are doubled only where they precede a quote or the end.
    escaped = re.sub(r'(\\*)("|$)', lambda m: 2 * m[1] + ('\\"' if m[2] else ""), value)
    return f'"{escaped}"'


def flat(content: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def key_of(word: str) -> str:
    return word.partition("=")[0].lstrip("+")
