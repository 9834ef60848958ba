"""One schema from the regions' own. A person is in one region, so their costs do not add up."""

from collections.abc import Sequence

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import digest
from fedpriv.datasets.drafting.draft import Draft, Entry, positive_last
from fedpriv.datasets.schema import Feature, Schema, fold
from fedpriv.datasets.values.column import natural


def merged(schemas: Sequence[Schema]) -> Draft:
    """Return the schema that lists all their categories, and spans all their ranges."""
    first = schemas[0]
    for key in ("region", "person", "weight", "keep_rows"):
        _require_alike([getattr(each, key) for each in schemas], f"`{key}`")
    targets = [each.target for each in schemas]
    rules = [(fold(t.column), t.threshold, t.groups, bool(t.classes)) for t in targets]
    _require_alike(rules, "the target")
    target = _joined([each.model_dump() for each in targets])
    features = _features([feature for each in schemas for feature in each.features])
    used = {fold(entry["name"]) for entry in features}
    dropped = {
        n: "no draft describes it" for s in schemas for n in s.dropped if fold(n) not in used
    }
    cost = None
    if costs := [each.cost for each in schemas if each.cost]:
        cost = costs[0].replace(
            epsilon=max(each.epsilon for each in costs),
            delta=max(each.delta for each in costs),
            draft=digest(sorted(each.draft for each in costs))[:16],
            mu=max(each.mu or 0 for each in costs) if all(each.mu for each in costs) else None,
        )
    schema = first.with_cost(cost).replace(
        inferred=any(each.inferred for each in schemas),
        optional_target=target,
        features=features,
        groups=_features([group for each in schemas for group in each.groups]),
        dropped=tuple(dropped),
    )
    return Draft(schema, dropped, ())


def _require_alike(values: Sequence[object], what: str) -> None:
    if any(value != values[0] for value in values):
        raise FedprivError(f"The drafts disagree about {what}.", "Edit them so that they agree.")


def _features(features: Sequence[Feature]) -> list[Entry]:
    by_name: dict[str, list[Feature]] = {}
    for feature in features:
        by_name.setdefault(fold(feature.name), []).append(feature)
    for alike in by_name.values():
        _require_alike([each.kind for each in alike], f"the kind of {alike[0].name}")
    return [_joined([each.model_dump() for each in alike]) for alike in by_name.values()]


def _joined(entries: Sequence[Entry]) -> Entry:
    found = dict(entries[0])
    for key, pick in (("min", min), ("max", max), ("whole", all), ("missing", any), ("other", any)):
        if key in found:
            found[key] = pick(each[key] for each in entries)
    if "min" in found and found.get("kind") != "date":
        logs = sum(each.get("scale") == "log" for each in entries)
        found["scale"] = "log" if 2 * logs > len(entries) else "linear"
    for key in found.keys() & {"categories", "classes", "missing_codes"}:
        labels = {fold(label): label for each in entries[::-1] for label in each[key]}
        if len(labels) > len(found[key]):
            found[key] = sorted(labels.values(), key=natural)
            found[key] = positive_last(found[key]) if key == "classes" else found[key]
    return found
