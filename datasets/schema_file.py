"""Schemas as YAML files that people edit, and what their settings add to one."""

import json
import re
import reprlib
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from fedpriv.core.errors import FedprivError, did_you_mean
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets import limits
from fedpriv.datasets.schema import Feature, Schema, fold
from fedpriv.datasets.wording import listed

_DRAFT_ONE = "Draft one with `fedpriv inspect FILE --schema OUT`."
_HEAD = """\
# A fedpriv schema: all that the encoding may know about the table.
{origin}format: {format}
inferred: {inferred}
"""
_READ_OFF = """\
#
# This draft was read off the private rows, so ε does not cover it. To make it public:
#  1. replace each range and list with what a codebook, a form or a law says;
#  2. remove any category that could point at a person;
#  3. set `inferred: false`.
"""
_COVERED = """\
#
# It shows the columns' names, and only what many rows have in common. You may edit it from what is
# public, except for `drafted` and `cost`: every run on it counts what the draft has spent.
"""
_TARGET_HELP = """\
  # Of two classes, the second is the positive one. Or make the classes by a rule:
  # threshold: 50000
  # groups: {low: [1, 2], high: [4, 5]}
  # To predict an amount, give only its range: `min`, `max` and, if it suits, `scale: log`."""
_REGION_HELP = """\
  # Each value is a region, unless groups gather values (codes or labels) into regions:
  # groups: {North: [11, 12], South: [21, 22]}"""
_SIZES_HELP = """\
# The regions' names and rough numbers of rows, if they are public. Else each run counts with noise.
# sizes: {North: 1200, South: 800}"""
_FILTER_HELP = """\
# Keep only the rows that meet every condition.
# keep_rows:
#   - {column: year, values: [2018, 2019]}
#   - {column: age, min: 18}"""
_FEATURES_HELP = """\
# Numbers and dates are clipped to their range. Unlisted categories count as other.
# `missing: true` gives missing values an input; `missing_codes: [98, 99]` names more of them."""


class _Loader(yaml.BaseLoader):
    """Keeps every value as its text, so that 010 and NO stay what they are. It builds no object."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "null", "~") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} stands twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few nested ones expand beyond any memory
            raise yaml.MarkedYAMLError(None, None, "aliases (*) are not read", self.get_mark())
        return super().compose_node(parent, index)


def read_schema(path: Path | str) -> Schema:
    path = Path(path).expanduser()
    if not path.is_file():
        raise FedprivError(f"There is no schema file {path}.", _DRAFT_ONE)
    limits.SCHEMA_BYTES.check(path.stat().st_size, path)
    content = parse_yaml(path)
    if not isinstance(content, dict) or "format" not in content:
        raise FedprivError(f"{path} is not a schema: it has no `format`.", _DRAFT_ONE)
    return schema_from(content, path)


def schema_from(content: dict[str, Any], path: Path | str = "The schema") -> Schema:
    try:
        return Schema.model_validate({k: v for k, v in content.items() if v is not None})
    except ValidationError as error:
        raise _explain(path, content, error) from error
    except FedprivError as error:
        raise FedprivError(f"{path}: {error.cause}", error.fix) from error


def schema_text(drafted: Schema, reasons: Mapping[str, str]) -> str:
    """A draft as commented YAML. `reasons` says why each dropped column is."""
    origin = _READ_OFF if drafted.inferred else _COVERED
    lines = [_HEAD.format(origin=origin, format=drafted.format, inferred=_plain(drafted.inferred))]
    if drafted.drafted:
        lines.append(f"drafted: {drafted.drafted}")
    if drafted.cost:
        lines += ["cost:", *_entries(drafted.cost, "  "), ""]
    if drafted.optional_target:
        lines += ["target:", *_entries(drafted.target, "  "), _TARGET_HELP, ""]
    if drafted.region:
        lines += ["region:", *_entries(drafted.region, "  "), _REGION_HELP, ""]
    else:
        lines += ["# region:", "#   column: NAME", ""]
    if drafted.sizes:
        lines += [f"sizes: {json.dumps(drafted.sizes, ensure_ascii=False)}", ""]
    else:
        lines += [_SIZES_HELP, ""]
    lines.append("# Where one person can have several rows, ε covers up to max_rows of them.")
    if drafted.person:
        lines += ["person:", *_entries(drafted.person, "  "), ""]
    else:
        lines += ["# person: {column: NAME, max_rows: 3}", ""]
    if drafted.weight:
        lines += ["# Survey weights. A larger one counts as max.", "weight:"]
        lines += [*_entries(drafted.weight, "  "), ""]
    rules = [json.dumps(each.to_dict(), ensure_ascii=False) for each in drafted.keep_rows]
    filters = ["keep_rows:", *(f"  - {rule}" for rule in rules)] if rules else [_FILTER_HELP]
    lines += [*filters, "", _FEATURES_HELP, "features:", *_features(drafted.features)]
    if drafted.groups:
        lines += ["", "# The scores are broken down by these.", "groups:"]
        lines += _features(drafted.groups)
    if drafted.impossible:
        lines += ["", "# Combinations that no row has.", "impossible:"]
        lines += [f"  - {_plain(conditions)}" for conditions in drafted.impossible]
    if drafted.dropped:
        lines += ["", "# Not used. To use one, move it to the features.", "dropped:"]
        lines += [f"  - {_plain(name)}  # {reasons[name]}" for name in drafted.dropped]
    return "\n".join(lines) + "\n"


def _features(features: Sequence[Feature]) -> list[str]:
    lines = []
    for feature in features:
        lines += [f"  - name: {_plain(feature.name)}", f"    kind: {feature.kind}"]
        lines += _entries(feature, "    ", skip=("name", "kind", "missing", "missing_codes"))
        lines.append(f"    missing: {_plain(feature.missing)}")
        if feature.missing_codes:
            lines.append(f"    missing_codes: {_plain(feature.missing_codes)}")
    return lines


def _entries(part: Any, indent: str, skip: tuple[str, ...] = ()) -> list[str]:
    lines = []
    for key, value in part.model_dump(mode="json", exclude_defaults=True, exclude=skip).items():
        line = f"{indent}{key}: {_plain(value)}"
        if key == "classes" and part.threshold is not None:
            continue  # they are named after the threshold, and must follow an edit to it
        if len(line) > 100 and isinstance(value, list):
            items = "\n".join(f"- {_plain(item)}" for item in value)
            line = f"{indent}{key}:\n{textwrap.indent(items, indent + '  ')}"
        lines.append(line)
    return lines


def _plain(value: object) -> str:
    """A value in YAML, in a form that any YAML reader gives back as it was meant."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_plain, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if re.fullmatch(r"\w([\w ./-]*\w)?", value) and not re.fullmatch(r"\d[\d./_ -]*", value):
        return value if yaml.safe_load(value) == value else f'"{value}"'
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=2**31).strip()


def parse_yaml(path: Path) -> object:
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise FedprivError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise FedprivError(
            f"Line {line} of {path} is not valid: {error.problem}.",
            "Check the indentation there, and put quotes around text with : or # or a comma.",
        ) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise FedprivError(f"{path} is not YAML text.", "Save it as UTF-8.") from error


def _explain(path: Path | str, content: dict[str, Any], error: ValidationError) -> FedprivError:
    """Return the message for one error. A mistyped key is also a missing one, and says more."""
    first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    place = list(first["loc"])
    if place[0] in ("features", "groups") and len(place) > 1 and isinstance(place[1], int):
        entry = content[place[0]][place[1]]
        name = entry.get("name") if isinstance(entry, dict) else None
        place = [f"feature {name or place[1] + 1}", *place[3:]]
    where = f"{path}: {', '.join(str(part) for part in place if not isinstance(part, int))}"
    if first["type"] == "extra_forbidden":
        whole = Schema.model_json_schema()
        keys = {key for part in (whole, *whole["$defs"].values()) for key in part["properties"]}
        fix = did_you_mean(str(place[-1]), keys - {str(place[-1])}, "Remove it.")
        return FedprivError(f"{where} does not belong there.", fix)
    if place[0] == "sizes":
        return FedprivError(
            f"{path}: `sizes` cannot be read.",
            "Give numbers of rows, as in `sizes: {North: 1200, South: 800}` or `sizes: 2000`.",
        )
    if first["type"] == "missing":
        return FedprivError(f"{where} is not given.", "Add it.")
    if first["type"].startswith("union_tag"):
        return FedprivError(f"{where} has no known `kind`.", "Use number, category or date.")
    fix = re.sub(r"^(Input|Tuple) should", "It must", first["msg"]).replace("valid tuple", "list")
    return FedprivError(f"{where} cannot be {reprlib.repr(first['input'])}.", f"{fix}.")


def given_schema(settings: DatasetSettings, schema: Schema | None = None) -> Schema | None:
    """The schema to train with, and what the settings add to it. They may not contradict it."""
    if settings.schema_file:
        schema = read_schema(settings.schema_file)
    if schema is None:
        return None
    schema.require_target()
    if settings.task and (settings.task == "regression") != bool(schema.target.continuous):
        has = "a range of amounts" if schema.target.continuous else "classes"
        raise FedprivError(
            f"dataset.task is {settings.task}, but the schema gives {schema.target.column} {has}.",
            "Leave dataset.task out, or edit the schema's target.",
        )
    return with_roles(schema, settings)


def with_roles(schema: Schema, settings: DatasetSettings) -> Schema:
    """Return the schema with the region, person, weight, groups and drops of the settings."""
    changes: dict[str, object] = {}
    rules = {"target": schema.optional_target, "region": schema.region}
    for key, rule in (rules | {"person": schema.person, "weight": schema.weight}).items():
        column = getattr(settings, key)
        if column and rule and fold(column) != fold(rule.column):
            raise FedprivError(
                f"dataset.{key} is {column}, but the schema's {key} is {rule.column}.",
                f"Leave dataset.{key} out, or edit the schema.",
            )
    if settings.region and not schema.region:
        changes["region"] = {"column": settings.region}
    if person := schema.person_column or settings.person:
        if not (settings.rows_per_person or schema.person):
            raise FedprivError(
                "With a schema, the cap on each person's rows is not taken from the data.",
                "Add dataset.rows_per_person=N.",
            )
        most = settings.rows_per_person or schema.rows_per_person
        changes["person"] = {"column": person, "max_rows": most}
    if weight := (schema.weight.column if schema.weight else settings.weight):
        if not (cap := settings.weight_cap or (schema.weight and schema.weight.max)):
            raise FedprivError(
                "With a schema, the cap on a weight is not taken from the data.",
                "Add dataset.weight_cap=X: the largest weight that the survey's design allows.",
            )
        changes["weight"] = {"column": weight, "max": cap}
    wanted = set(map(fold, settings.groups)) - {fold(group.name) for group in schema.groups}
    changes["groups"] = [*schema.groups, *(f for f in schema.features if fold(f.name) in wanted)]
    known = [*(feature.name for feature in schema.features), *schema.dropped]
    if unknown := [name for name in settings.drop if fold(name) not in map(fold, known)]:
        raise FedprivError(
            f"dataset.drop names {unknown[0]}, which is no feature of the schema.",
            f"Its features are {listed(known[: len(schema.features)], 30)}.",
        )
    named = (*settings.drop, settings.region, settings.person, settings.weight)
    gone = {fold(name) for name in named if name}
    features = [feature for feature in schema.features if fold(feature.name) not in gone]
    dropped = dict.fromkeys([*schema.dropped, *settings.drop])
    return schema.replace(features=features, dropped=tuple(dropped), **changes)
