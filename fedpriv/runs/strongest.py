"""Which membership attack is the strongest for each observer, where the figures can tell."""

from collections.abc import Iterator, Mapping
from statistics import NormalDist

from fedpriv.core.files import Json

_OBSERVERS = ("model", "region", "server")
_ALPHA = 0.05


def strongest(attacks: Mapping[str, Json]) -> dict[str, Json]:
    """From summary.json's "attacks", an entry for each observer that was tested.

    `attack` is None, and `found` false, unless an attack beats chance after allowing for the
    number tried. `level_with` names the attacks that the figures cannot separate from it.
    `result` is the result to quote in either case, and `quoted` its attack: the one with the
    highest lower limit, since the highest estimate favours the noisiest attack.
    """
    entries = {}
    for observer in _OBSERVERS:
        tried = dict(_results(attacks, observer))
        if not tried:
            continue
        quoted = max(tried, key=lambda name: _lower_limit(tried[name], len(tried)))
        best = tried[quoted]
        found = _lower_limit(best, len(tried)) > 0.5
        level = [
            name
            for name, result in tried.items()
            if name != quoted and result["auc_interval"][1] >= best["auc_interval"][0]
        ]
        entries[observer] = {
            "attack": quoted if found else None,
            "found": found,
            "level_with": level if found else [],
            "tried": list(tried),
            "quoted": quoted,
            "auc": best["auc"],
            "auc_interval": best["auc_interval"],
            # What the figures leave possible for any of the attacks tried.
            "auc_upper": max(result["auc_interval"][1] for result in tried.values()),
            "result": best,
        }
    return entries


def _results(attacks: Mapping[str, Json], observer: str) -> Iterator[tuple[str, Json]]:
    """The observer's own results. Whoever sees the rounds also has the final model."""
    by_observer = {
        name: result.get("observers") or {result.get("observer"): result}
        for name, result in attacks.items()
    }
    sees_rounds = any("auc" in each.get(observer, {}) for each in by_observer.values())
    for name, each in by_observer.items():
        result = each.get(observer) or (each.get("model", {}) if sees_rounds else {})
        if "auc" in result and "auc_interval" in result and "advantage" in result:
            yield name, result


def _lower_limit(result: Json, tried: int) -> float:
    """The lower end of the AUC's interval, widened by Bonferroni's correction."""
    quantile = NormalDist().inv_cdf
    widening = quantile(1 - _ALPHA / 2 / tried) / quantile(1 - _ALPHA / 2)
    return float(result["auc"] - widening * (result["auc"] - result["auc_interval"][0]))
