"""`${...}` references in settings. Names of columns and values are never read as references."""

import contextlib
import re
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.overrides import flat
from fedpriv.core.settings.run import Settings

PATHS = ("dataset.path", "dataset.schema", "out")
_TEXT = {
    key
    for key, kind in Settings.dotted_fields().items()
    if kind in (str, str | None, tuple[str, ...])
}
_REFERENCE = re.compile(r"(?<!\\)\$\{\s*[A-Za-z_]")


def is_text(key: str) -> bool:
    return key in _TEXT


def escaped(value: Any) -> Any:
    """Return `value` so that OmegaConf reads all its text as it is."""
    if isinstance(value, dict):
        return {key: escaped(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [escaped(each) for each in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def resolved(content: dict[str, Any], typed: dict[str, Any]) -> dict[str, Any]:
    """Return the settings by dotted key, from Hydra's `content` and the text that was `typed`.

    The references in paths are left to `with_paths`.
    """
    values = {key: value for key, value in flat(content) if not key.startswith("hydra.")}
    for key, value in values.items():
        if is_text(key) and key not in PATHS:
            values[key] = _unescaped(value)
    values |= typed
    if waiting := [key for key in values if not is_text(key) and "${" in str(values[key])]:
        tree = OmegaConf.create(content)
        for key in filter(is_text, values):
            OmegaConf.update(tree, key, escaped(values[key]), merge=False)
        values |= {key: _value(tree, key, values[key]) for key in waiting}
    return values


def with_paths(settings: Settings, for_hydra: dict[str, Any]) -> Settings:
    """Fill in the references in paths, which thus see the defaults that depend on a choice."""
    for key in PATHS:
        text = dict(flat(settings.to_dict()))[key]
        if not text or "${" not in text:
            continue
        content = {**escaped(settings.to_full_dict()), "hydra": for_hydra}
        if key == "out":
            settings = settings.replace(out=_path(content, key, text))
        elif _REFERENCE.search(text) and not Path(text).expanduser().exists():
            field = "path" if key == "dataset.path" else "schema_path"
            # A file's name may hold anything. If this one is wrong, reading it will say so.
            with contextlib.suppress(FedprivError):
                dataset = settings.dataset.replace(**{field: _path(content, key, text)})
                settings = settings.replace(dataset=dataset)
    return settings


def _path(content: dict[str, Any], key: str, text: str) -> str:
    try:
        return str(OmegaConf.create({**content, "path": text})["path"])
    except OmegaConfBaseException as error:
        raise _unreadable(key, text, error) from error


def _value(tree: DictConfig, key: str, text: object) -> Any:
    try:
        value = OmegaConf.select(tree, key, throw_on_missing=True)
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except (OmegaConfBaseException, RecursionError) as error:
        raise _unreadable(key, text, error) from error


def _unreadable(key: str, text: object, error: Exception) -> FedprivError:
    cause = str(error).strip().splitlines()[0].rstrip(".")
    return FedprivError(
        f"Cannot fill in {key}={text}: {cause}.",
        "Refer to a setting, as in ${mechanism.epsilon}, or write \\${ for the characters.",
    )


def _unescaped(value: Any) -> Any:
    """OmegaConf refuses a file with an unclosed "${", so a name there may need its backslash."""
    if isinstance(value, list):
        return [_unescaped(each) for each in value]
    return value.replace("\\${", "${") if isinstance(value, str) else value
