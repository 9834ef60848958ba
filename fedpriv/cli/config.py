"""From KEY=VALUE words, through Hydra, to frozen settings."""

import contextlib
import difflib
import re
import typing
from collections.abc import Iterator, Sequence
from typing import Any

from hydra import initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import unknown_key
from fedpriv.core.settings.overrides import (
    flat,
    key_of,
    literal,
    require_within_limits,
    with_values,
)
from fedpriv.core.settings.run import Settings

_GROUPS = ("dataset", "model", "mechanism", "aggregation", "experiment")
_NEXT_LIST = r"\]\s*,\s*\["  # in a sweep over lists
_QUOTED = r"""\s*(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')\s*"""
_ITEM = re.compile(
    rf"{_NEXT_LIST}|{_QUOTED}(?=,|$|{_NEXT_LIST})|(?P<name>(?:\\,|(?!{_NEXT_LIST})[^,])+)"
)
_ESCAPE = re.compile(r"\\([\\,:=()\[\]{} \t])")  # Hydra's own, outside quotes


@contextlib.contextmanager
def hydra_session() -> Iterator[None]:
    # The defaults stand once, in the settings classes. conf/ holds what a choice changes.
    defaults = Settings().to_full_dict()
    # These depend on other choices, and are filled in once those are known.
    defaults["train"]["rounds"] = defaults["model"]["hidden"] = None
    defaults["aggregation"]["name"] = None
    ConfigStore.instance().store(name="default_settings", node=defaults)
    with initialize_config_module("fedpriv.conf", version_base="1.3"):
        yield


def compose(words: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
    """Compose `words`, but for paths and names: Hydra would read "${" in them as a reference."""
    words = [word for word in words if not _is_text(key_of(word))]
    hydra = GlobalHydra.instance().hydra
    assert hydra is not None
    try:
        return hydra.compose_config("config", words, mode, with_log_configuration=False)
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        options = error.options or []
        close = difflib.get_close_matches(choice, options, n=1)
        fix = f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(options)}."
        raise FedprivError(f"There is no {group} called {choice}.", fix) from error
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise FedprivError(f"{cause}.", "`fedpriv run --cfg job` lists the settings.") from error


def to_settings(words: Sequence[str]) -> Settings:
    """Return the settings for words that `normalised` returned. Needs a `hydra_session`."""
    content = typing.cast(dict[str, Any], OmegaConf.to_container(compose(words), resolve=False))
    for key in ("hydra", "experiment"):
        content.pop(key, None)
    settings = _with(content, [word for word in words if _is_text(key_of(word))])
    require_within_limits(flat(settings.to_dict()))
    return settings


def settings_from(words: Sequence[str]) -> Settings:
    """Return the settings of one run."""
    with hydra_session():
        return to_settings(normalised(words))


def changed(settings: Settings, words: Sequence[str]) -> Settings:
    """Return `settings` with the given keys set anew."""
    return _with(settings.to_dict(), normalised(words))


def _with(content: dict[str, Any], words: Sequence[str]) -> Settings:
    return with_values(content, {each.key_or_group: each.value() for each in map(parse, words)})


def normalised(words: Sequence[str], sweeping: bool = False) -> list[str]:
    """Check each key, and quote paths and column names so that Hydra takes them as they are."""
    fields = Settings.dotted_fields()
    checked = []
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise FedprivError(f"{word} is not a setting.", "Write settings as KEY=VALUE.")
        name = key_of(word)
        if name in ("hydra.run.dir", "hydra.sweep.dir"):
            name = "out"
        if name in fields or name in _GROUPS:
            key = name
        elif not name.startswith(("hydra.", "hydra/")):
            raise unknown_key(name, [*fields, *_GROUPS])
        if fields.get(name) == tuple[str, ...]:
            value = _quoted_lists(value)
        elif _is_text(name) and value != "null" and not _is_quoted(value):
            parts = value.split(",") if sweeping and name != "out" else [value]
            value = ",".join(map(literal, parts))
        if parse(word := f"{key}={value}").is_sweep_override() and not sweeping:
            raise FedprivError(
                f"{word} gives several values.",
                f"Add -m to sweep over them, or write a list as '{name}=[a,b]'.",
            )
        checked.append(word)
    return checked


def parse(word: str) -> Override:
    try:
        return OverridesParser.create().parse_override(word)
    except HydraException as error:
        raise FedprivError(
            f"Cannot read the setting {word}.",
            "Write KEY=VALUE, a list as 'KEY=[a,b]', and unusual text as \"KEY='text'\".",
        ) from error


def _is_text(key: str) -> bool:
    return Settings.dotted_fields().get(key) in (str, str | None, tuple[str, ...])


def _quoted_lists(value: str) -> str:
    """Quote each name in `[a,b]`. Hydra would refuse Größe, and make numbers of 1e3 and 1.50."""
    lists = re.fullmatch(r"\s*\[(.*)\]\s*", value, re.DOTALL)
    if not lists:
        return value

    def quoted(found: re.Match[str]) -> str:
        name = (found["name"] or "").strip()
        return literal(_ESCAPE.sub(r"\1", name)) if name else found[0]

    return f"[{_ITEM.sub(quoted, lists[1])}]"


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
