"""In plain words, what one observer of a run can learn: proven, measured and not tested."""

from fedpriv.core.files import Json
from fedpriv.report.findings import Finding, findings, hidden_attacks, tested
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.numbers import in_hundred
from fedpriv.report.toolkit.page import Exposure
from fedpriv.runs.measures.dispatch import contradicts
from fedpriv.runs.strongest import strongest

NAMES = {
    "model": "Whoever gets the final model",
    "region": "A participating region",
    "server": "The server",
}
SEES = {
    "model": "Sees the trained model, and nothing of the training.",
    "region": "Sees the shared model after every round, and aims at the other regions' people.",
    "server": "Sees every region's update in every round.",
}
NO_PROOF = "Nothing. Without noise, anyone's record may be exposed."
NOT_SAFE = "That does not show that nothing leaks."
FOUND = "tpr_at_1pct_fpr"

_SERVER_SEES = {
    "secure": "Sees only the sum of the updates, provided that it follows the protocol.",
    "ckks": "Sees only ciphertexts, provided that no region gives it the key. That is assumed.",
}
QUESTIONS = {
    "membership": "picking people out",
    "inversion": "rebuilding records",
    "attribute": "guessing a hidden column",
    "canary": "an audit of ε",
}
APPLICABLE = {
    "model": ("membership", "attribute"),
    "region": ("membership", "inversion"),
    "server": ("membership", "inversion", "canary"),
}


def exposure_of(summary: Json, observer: str, bound: Json | None) -> Exposure:
    """`bound` is the most that the guarantee lets any attack reach."""
    own = [finding for finding in findings(summary) if finding.observer == observer]
    measured, found, leaks = _membership(summary, observer)
    for finding in own:
        if not finding.skipped and finding.kind != "membership":
            measured.append(_SENTENCES[finding.kind](finding.result))
            leaks |= beats_baseline(finding)
    measured += hidden_attacks(summary, observer=observer)
    leaks |= any(finding.hidden and finding.result["leak"] for finding in own)
    leakage = (summary.get("leakage") or {}).get("observers", {}).get(observer, {})
    if "lower_bound" in leakage:
        measured.append(f"In replays, {knowing_all_others(leakage['lower_guessing_accuracy'])}")
        leaks |= leakage["lower_guessing_accuracy"] > 0.5
    aggregation = summary["training"]["aggregation"] if observer == "server" else "plain"
    return Exposure(
        observer=NAMES[observer],
        sees=_SERVER_SEES.get(aggregation, SEES[observer]),
        proven=[_proven(bound) if bound else NO_PROOF],
        measured=measured,
        untested=_untested(summary, observer, own),
        limit=bound[FOUND] if bound else 1.0,
        found=found,
        leaks=leaks,
    )


def in_sentence(observer: str) -> str:
    return NAMES[observer][0].lower() + NAMES[observer][1:]


def _proven(bound: Json) -> str:
    return (
        f"No attack can pick out {at_most(bound[FOUND])}, or tell a member from an outsider more "
        f"than {in_hundred(numbers.rounded_up(bound['auc'], 3))} times in 100."
    )


def at_most(limit: float) -> str:
    return f"more than {in_hundred(numbers.rounded_up(limit, 3))} of 100 people in the data"


def beats_baseline(finding: Finding) -> bool:
    """Of a reconstruction: whether it gains over guessing, beyond its interval."""
    if finding.kind == "attribute":
        return bool(finding.result.get("leak"))
    return bool((finding.result.get("advantage_interval") or [0])[0] > 0)


def most_found(summary: Json, observer: str) -> tuple[str, Json] | None:
    """The attack to quote. One that is weak overall can still be sure of a few people."""
    if (best := strongest(summary["attacks"]).get(observer)) is None:
        return None
    own = [each for each in tested(summary, "membership") if each.observer == observer]
    surest = max(own, key=lambda finding: _surely(finding.result))
    if _surely(surest.result) > max(0.01, best["result"].get(FOUND) or 0):
        return surest.attack, surest.result
    if best["found"]:
        return best["quoted"], best["result"]
    # Among attacks that all fail, the telling one is an attack on what this observer sees.
    nearest = max(own, key=lambda finding: finding.result["auc_interval"][0])
    return nearest.attack, nearest.result


def picked_out(result: Json) -> str:
    low, high = result[f"{FOUND}_interval"]
    return (
        f"picked out {in_hundred(result[FOUND])} of 100 people in the data "
        f"(likely range {in_hundred(low)} to {in_hundred(high)})"
    )


def _surely(result: Json) -> float:
    return float((result.get(f"{FOUND}_interval") or [0])[0])


def _membership(summary: Json, observer: str) -> tuple[list[str], float | None, bool]:
    if (quoted := most_found(summary, observer)) is None:
        return [], None, False
    (name, result), best = quoted, strongest(summary["attacks"])[observer]
    leaks = best["found"] or _surely(result) > 0.01
    tried = len(best["tried"])
    if result.get(FOUND) is None:
        outcome = "had too few records to count the people picked out"
    else:
        outcome = picked_out(result)
    who = f"The strongest of {tried} attacks ({name})" if tried > 1 else f"One attack ({name})"
    if not leaks:
        text = f"No attack was clearly better than guessing ({tried} tried): “{name}” {outcome}."
        return [f"{text} {NOT_SAFE}"], result[FOUND], False
    sentences = [
        f"{who} {outcome}. It tells a member from an outsider "
        f"{in_hundred(result['auc'])} times in 100, where guessing gives 50."
    ]
    regions = result.get("regions", {})
    worst = max(regions, key=lambda region: regions[region]["auc_interval"][0], default=None)
    if worst is not None and regions[worst]["auc_interval"][0] > result["auc_interval"][1]:
        sentences[0] += f" In {worst}, it is {in_hundred(regions[worst]['auc'])} times in 100."
    return sentences, result[FOUND], True


def _inversion(result: Json) -> str:
    where = "From saved updates,"
    if result["replay"]:
        rows = numbers.general(result["rows_per_batch"])
        where = f"In a worst-case replay on {rows} records, which is not a saved round,"
    text = (
        f"{where} an attack rebuilt {in_hundred(result['cell_accuracy'])} of 100 recorded values; "
        f"guessing gets {in_hundred(result['baseline_accuracy'])}."
    )
    if result["row_accuracy"]:
        text += f" It rebuilt {in_hundred(result['row_accuracy'])} of 100 records whole."
    return text


def _attribute(result: Json) -> str:
    outcome = "a leak" if result["leak"] else "no clear leak"
    return (
        f"An attack guessed the column “{result['column']}” for "
        f"{in_hundred(result['member_accuracy'])} of 100 people in the data, and for "
        f"{in_hundred(result['non_member_accuracy'])} of 100 outsiders: {outcome}."
    )


def _canary(result: Json) -> str:
    least = numbers.general(result["epsilon_lower_bound"])
    ending = ", which refutes the guarantee." if result["refuted"] else "."
    if contradicts(result) and not result["refuted"]:
        ending = ", and that the noise is not as claimed."
    return f"An audit with planted records showed that ε is at least {least}{ending}"


def knowing_all_others(right: float) -> str:
    """Of the leakage replays, whose attacker guesses right at least this often."""
    attacker = "an attacker who knew all other records"
    if right <= 0.5:
        return f"{attacker} was not shown to beat guessing."
    return (
        f"{attacker} told whether one was used at least {in_hundred(right)} times in 100, "
        "where guessing gives 50."
    )


_SENTENCES = {"inversion": _inversion, "attribute": _attribute, "canary": _canary}


def _untested(summary: Json, observer: str, own: list[Finding]) -> list[str]:
    ran = [finding for finding in own if not finding.skipped]
    kinds = {finding.kind for finding in own if finding.hidden or not finding.skipped}
    missing = [QUESTIONS[kind] for kind in APPLICABLE[observer] if kind not in kinds]
    if summary["privacy"]["epsilon"] is None and QUESTIONS["canary"] in missing:
        missing.remove(QUESTIONS["canary"])  # there is no claim to audit
    replays = [each.result["replay"] for each in ran if "replay" in each.result]
    if replays and all(replays):
        missing.append("rebuilding records from the saved rounds themselves")
    sentences = [f"{text[0].upper()}{text[1:]}." for text in missing]
    holds_model = observer == "region" or summary["training"]["aggregation"] != "ckks"
    if "membership" not in kinds and holds_model and _membership(summary, "model")[2]:
        sentences.append("It has the final model too, so it learns at least as much as above.")
    skipped: dict[str, list[str]] = {}
    for finding in own:
        if finding.skipped and not finding.hidden:
            skipped.setdefault(finding.skipped, []).append(finding.attack)
    return sentences + [f"{', '.join(names)}: {reason}" for reason, names in skipped.items()]
