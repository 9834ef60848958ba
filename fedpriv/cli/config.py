"""From KEY=VALUE words, through Hydra, to frozen settings.

A setting may hold `${...}` references. Names of columns and values are never read as such.
"""

import contextlib
import re
import typing
import warnings
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from hydra import initialize_config_module
from hydra._internal.config_loader_impl import ConfigLoaderImpl  # --config-dir has no public form
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import Container, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fedpriv.core.errors import FedprivError, did_you_mean
from fedpriv.core.settings.base import unknown_key
from fedpriv.core.settings.overrides import flat, key_of, literal, with_values
from fedpriv.core.settings.run import Settings

_GROUPS = ("dataset", "model", "mechanism", "aggregation", "experiment")
_PRIMARY: ContextVar[str] = ContextVar("primary")  # the session's first config
_BUILT_IN = ("hydra", "main", "schema")  # providers of config files
_BUILD_ON = "Begin its defaults list with `- fedpriv`."
_EXTRAS = {
    "hydra/launcher/ray": "ray",
    "hydra/launcher/submitit_local": "submitit",
    "hydra/launcher/submitit_slurm": "submitit",
    "hydra/sweeper/optuna": "optuna",
}
_NEXT_LIST = r"\]\s*,\s*\["  # in a sweep over lists
_QUOTED = r"""\s*(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')\s*"""
_ITEM = re.compile(
    rf"{_NEXT_LIST}|{_QUOTED}(?=,|$|{_NEXT_LIST})|(?P<name>(?:\\,|(?!{_NEXT_LIST})[^,])+)"
)
_ESCAPE = re.compile(r"\\([\\,:=()\[\]{} \t])")  # Hydra's own, outside quotes
PATHS = ("dataset.path", "dataset.schema", "out")
_TEXT = {
    key
    for key, kind in Settings.dotted_fields().items()
    if kind in (str, str | None, tuple[str, ...])
}
_REFERENCE = re.compile(r"(?<!\\)\$\{\s*[A-Za-z_]")


@contextlib.contextmanager
def hydra_session(folder: Path | None = None, name: str | None = None) -> Iterator[None]:
    """Compose from a user's `folder` before fedpriv's own, and start at the file called `name`."""
    # The defaults stand once, in the settings classes. conf/ holds what a choice changes.
    defaults = Settings().to_full_dict()
    # These depend on other choices, and are filled in once those are known.
    defaults["train"]["rounds"] = defaults["model"]["hidden"] = None
    defaults["aggregation"]["name"] = defaults["randomness"] = defaults["attacks"] = None
    store = ConfigStore.instance()
    store.store(name="default_settings", node=defaults)
    with initialize_config_module("fedpriv.conf", version_base="1.3", job_name="fedpriv"):
        loader = config_loader()
        if folder:
            if not folder.expanduser().is_dir():
                raise FedprivError(f"There is no folder {folder}.", "Check --config-dir.")
            search, own = loader.get_search_path(), f"file://{folder.expanduser().resolve()}"
            search.prepend("command-line", own, anchor=SearchPathQuery(provider="main"))
            loader.repository.initialize_sources(search)
        # One time for all of a sweep's jobs.
        OmegaConf.register_new_resolver("now", datetime.now().strftime, replace=True)
        with _explained():
            token = _PRIMARY.set(_primary(name or "config"))
        try:
            yield
        finally:
            _PRIMARY.reset(token)


def config_loader() -> ConfigLoaderImpl:
    return typing.cast(ConfigLoaderImpl, GlobalHydra.instance().config_loader())


def _primary(name: str) -> str:
    """Return the config to start from. A file without a defaults list is laid over fedpriv's."""
    found = config_loader().repository.load_config(name)
    if found is None:
        raise FedprivError(
            f"There is no config called {name}.", "Name its folder with --config-dir."
        )
    if found.defaults_list:
        return name
    ConfigStore.instance().store(name="laid_over", node={"defaults": ["fedpriv", name, "_self_"]})
    return "laid_over"


def compose(words: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
    """Compose `words`, but for paths and names: Hydra would read "${" in them as a reference."""
    words = [word for word in words if not is_text(key_of(word))]
    with _explained(), warnings.catch_warnings():
        # Hydra would go on without a folder of hydra.searchpath that is not there.
        warnings.filterwarnings("error", message="provider=hydra.searchpath")
        config = config_loader().load_configuration(_PRIMARY.get(), words, mode)
    if not set(Settings.model_fields) <= set(config):
        raise _without_base()
    return config


def _without_base() -> FedprivError:
    return FedprivError(f"The config {_PRIMARY.get()} leaves out fedpriv's settings.", _BUILD_ON)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        options = error.options or []
        fix = did_you_mean(choice, options, f"Use one of: {', '.join(options)}.")
        if extra := _EXTRAS.get(f"{group}/{choice}"):
            fix = f"Install it with `pip install '.[{extra}]'` in fedpriv's checkout."
        elif not options:
            fix = "Check --config-dir and hydra.searchpath."
        raise FedprivError(f"There is no {group or 'config'} called {choice}.", fix) from error
    except RecursionError as error:
        raise FedprivError("A config file builds on itself.", _BUILD_ON) from error
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        raise FedprivError(f"Cannot read a config file: {cause}.", "Correct its YAML.") from error
    except (HydraException, OmegaConfBaseException, ValueError, UserWarning) as error:
        cause = (str(error).strip() or str(error.__cause__)).splitlines()[0].rstrip(".")
        fields = Settings.dotted_fields()
        if key := re.match(r"Could not override '(?!hydra)([\w.]+)'", cause):
            if key[1] in (*fields, *_GROUPS):
                raise _without_base() from error
            if "defaults list" in str(error):
                fix = f"Write +{key[1]}=CHOICE."
                raise FedprivError(f"{key[1]} is not in the defaults list.", fix) from error
            raise unknown_key(key[1], [*fields, *_GROUPS]) from error
        raise FedprivError(f"{cause}.", "`fedpriv run --cfg job` lists the settings.") from error


def _require_mandatory(words: Sequence[str]) -> None:
    """Refuse a `???` that nothing fills. In a merge, OmegaConf lets the default stand for it."""
    loader = config_loader()
    unset: dict[str, bool] = {}
    given = [word for word in words if not is_text(key_of(word))]
    _, repository = loader._parse_overrides_and_create_caching_repo(_PRIMARY.get(), given)
    for each in loader.compute_defaults_list(_PRIMARY.get(), given, RunMode.RUN).defaults:
        content = loader._load_single_config(each, repository).config
        unset |= {key: value == "???" for key, value in flat(unresolved(content))}
    typed = set(map(key_of, words))
    for key in Settings.dotted_fields():
        if unset.get(key) and key not in typed:
            raise FedprivError(f"{key} is not set, and its file requires it.", f"Add {key}=VALUE.")


def unresolved(config: Container) -> dict[str, Any]:
    return typing.cast(dict[str, Any], OmegaConf.to_container(config, resolve=False))


def to_settings(words: Sequence[str], paths: bool = True) -> Settings:
    """Return the settings for words that `normalised` returned. Needs a `hydra_session`.

    Without `paths`, the references in paths stay as they were written.
    """
    config = compose(words)
    if has_own_files(words):
        _require_mandatory(words)
    content = unresolved(config)
    content.pop("experiment", None)
    for_hydra = content["hydra"]
    content["out"] = content["out"] or for_hydra["run"]["dir"] or for_hydra["sweep"]["dir"] or None
    typed = [parse(word) for word in words if is_text(key_of(word))]
    HydraConfig.instance().set_config(config)  # for ${hydra:...}
    try:
        values = resolved(content, {each.key_or_group: each.value() for each in typed})
        settings = with_values({}, values)
        return with_paths(settings, for_hydra) if paths else settings
    finally:
        HydraConfig.instance().cfg = None


def settings_from(words: Sequence[str]) -> Settings:
    """Return the settings of one run."""
    with hydra_session():
        return to_settings(normalised(words))


def has_own_files(words: Sequence[str]) -> bool:
    """Return whether a user's config files may take part."""
    if any(key_of(word) == "hydra.searchpath" for word in words):
        return True
    if _PRIMARY.get(None) is None:
        return False
    return any(each.provider not in _BUILT_IN for each in config_loader().get_sources())


def changed(settings: Settings, words: Sequence[str]) -> Settings:
    """Return `settings` with the given keys set anew."""
    values = {each.key_or_group: each.value() for each in map(parse, normalised(words))}
    return with_values(settings.to_dict(), values)


def normalised(words: Sequence[str], sweeping: bool = False, own_groups: bool = False) -> list[str]:
    """Check each key, and quote paths and column names so that Hydra takes them as they are."""
    fields = Settings.dotted_fields()
    own_groups = own_groups or has_own_files(words)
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
        elif not (name.startswith(("hydra.", "hydra/")) or (own_groups and "." not in name)):
            raise unknown_key(name, [*fields, *_GROUPS])
        if fields.get(name) == tuple[str, ...]:
            value = _quoted_lists(value)
        elif is_text(name) and value != "null" and not _is_quoted(value):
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
