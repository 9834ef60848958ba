"""Settings as the KEY=VALUE words of a command line."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from fedpriv.core.settings.base import unknown_key
from fedpriv.core.settings.run import Settings

MOST_JOBS = 10_000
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
    return Settings.from_dict(content, new={key.rpartition(".")[2] for key in values})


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
