"""A run's verdict in plain words. It states limits and findings, and never calls a run safe."""

from collections.abc import Collection
from dataclasses import replace

from fedpriv.core.files import Json
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.findings import OBSERVERS, hidden_attacks, ran, tested
from fedpriv.report.run.exposure import (
    FOUND,
    at_most,
    beats_baseline,
    exposure_of,
    in_sentence,
    most_found,
    picked_out,
)
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.numbers import in_hundred
from fedpriv.report.toolkit.page import Card, Verdict
from fedpriv.runs.measures.dispatch import contradicts, is_refuted
from fedpriv.runs.strongest import strongest

ACHIEVES, COST, GUARANTEE = "What the model achieves", "What protection cost", "The guarantee"
PICKING_OUT = (
    "To pick someone out is to tell that their record was used. The limit is proven for any "
    "attacker who wrongly names at most 1 in 100 outsiders, and for the least protected region. "
    "Blind guessing picks out 1."
)
NO_LONGER_PROVEN = "Nothing: a measurement contradicted the guarantee."
HIDDEN_CARDS = (
    Card(ACHIEVES, "Hidden", "The test records are too few, or too alike, to show their scores."),
    Card(COST, "Hidden", "It would show the same scores."),
)
REFUTED_CARD = Card(GUARANTEE, "Refuted", "The training did not behave as its ε assumes.")

# A limit above this share of the members rules out too little to lead with.
_WEAK = 0.25
# Beyond this ε the limit can be small only because few records are drawn, and those lie open.
LARGE_EPSILON = 10.0
# The caveats that take the guarantee away, rather than qualify it.
_VOIDING = {
    "seeded_noise": "This is a simulation. Its noise can be removed by whoever knows the seed, "
    "so the limit holds for the same training with randomness=secure. Do not release this model.",
    "inferred_schema": "The table's ranges and categories were read from the data itself. "
    "The limit does not cover what they reveal.",
    "large_delta": "δ is too large for regions of this size: it lets some records be exposed.",
}


def verdict_of(summary: Json, bound: Json | None) -> Verdict:
    """`bound` is the most that the guarantee lets any attack reach."""
    limit = bound[FOUND] if bound else None
    remarks = [_finding(summary), *warnings(summary["privacy"]["caveats"] if limit else {})]
    scores = HIDDEN_CARDS if hidden_in(summary).total else (_achieves(summary), _cost(summary))
    cards = [*scores, _guarantee(summary)]
    exposures = [exposure_of(summary, observer, bound) for observer in OBSERVERS]
    if is_refuted(summary) or summary.get("refuted_in_sweep"):
        headline = "Do not rely on this run's guarantee: a measurement contradicted it."
        exposures = [replace(each, proven=[NO_LONGER_PROVEN], limit=1.0) for each in exposures]
        if not is_refuted(summary):
            remarks.append("It was made on another job of this sweep, with the same training.")
        remarks.append("Every ε and limit of this run is only what was claimed.")
        return Verdict("alarm", headline, remarks, [*cards[:2], REFUTED_CARD], exposures)
    if limit is None:
        headline = "This run has no privacy guarantee: any person's record may be exposed."
        return Verdict("alarm", headline, remarks, cards, exposures)
    if limit > _WEAK:
        share = in_hundred(numbers.rounded_up(limit, 3))
        headline = f"The guarantee is weak: it lets an attack pick out {share} of 100 people."
        return Verdict("warning", headline, [PICKING_OUT, *remarks], cards, exposures)
    if (epsilon := summary["privacy"]["epsilon"]) > LARGE_EPSILON:
        headline = (
            f"The guarantee is weak: at ε = {numbers.epsilon(epsilon)}, some people may be exposed "
            f"almost outright, though no attack can pick out {at_most(limit)}."
        )
        return Verdict("warning", headline, [PICKING_OUT, *remarks], cards, exposures)
    headline = f"With this noise, no attack can pick out {at_most(limit)}."
    return Verdict("bounded", headline, [PICKING_OUT, *remarks], cards, exposures)


def warnings(caveats: Collection[str]) -> list[str]:
    return [text for key, text in _VOIDING.items() if key in caveats]


def _finding(summary: Json) -> str:
    """The worst that was measured."""
    if not ran(summary):
        return "No attack was run, so nothing here was tested."
    sentences, best = [], strongest(summary["attacks"])
    if leaking := [observer for observer, each in best.items() if each["found"]]:
        # Of observers who do equally well, the one who sees least.
        observer = max(leaking, key=lambda name: best[name]["auc"])
        _, result = most_found(summary, observer) or ("", {})
        did = "told members from outsiders better than guessing"
        if (result.get(f"{FOUND}_interval") or [0])[0] > 0.01:
            did = f"{picked_out(result)}: it could tell that their records were used"
        sentences.append(f"An attack by {in_sentence(observer)} {did}.")
    for finding in tested(summary, "inversion"):
        if beats_baseline(finding):
            where = "a worst-case replay" if finding.result["replay"] else "saved updates"
            cells = in_hundred(finding.result["cell_accuracy"])
            sentences.append(f"From {where}, an attack rebuilt {cells} of 100 recorded values.")
    for finding in filter(beats_baseline, tested(summary, "attribute")):
        sentences.append(f"The model leaks its members' “{finding.result['column']}”.")
    for finding in tested(summary, "canary"):
        # A small lower bound under a claim that holds is no news.
        least, claimed = finding.result["epsilon_lower_bound"], summary["privacy"]["epsilon"]
        if least and (claimed is None or contradicts(finding.result)):
            sentences.append(f"An audit showed that ε is at least {numbers.general(least)}.")
    sentences += hidden_attacks(summary)
    if not sentences:
        sentences.append("The attacks that were tried found no clear leak, which is no proof.")
    attacked = {finding.observer for finding in ran(summary)}
    if spared := [in_sentence(observer) for observer in OBSERVERS if observer not in attacked]:
        sentences.append(f"No attack was run for {numbers.listing(spared)}.")
    return " ".join(sentences)


def _achieves(summary: Json) -> Card:
    utility = summary.get("utility") or {}
    if utility.get("accuracy") is None:
        text = "The test records stay with the regions. Each can score the model on its own."
        return Card(ACHIEVES, "Not measured", text)
    accuracy, majority = utility["accuracy"], utility["majority_accuracy"]
    text = f"On unseen records. Always giving the commonest answer gets {in_hundred(majority)}"
    text += "." if accuracy > majority else ", so the model is of no use."
    regions, hidden = utility.get("regions", {}), hidden_in(summary).regions
    if len(regions) > 1:
        lowest = min(regions, key=lambda name: regions[name]["accuracy"])
        text += " Of the regions shown, it" if hidden else " It"
        text += f" does worst in {lowest}, with {in_hundred(regions[lowest]['accuracy'])}."
    if len(scored := [*regions, *hidden]) < len(summary["dataset"]["regions"]):
        text += f" Only the records of {numbers.listing(scored)} were at hand."
    return Card(ACHIEVES, f"{in_hundred(accuracy)} of 100 right", text)


def _cost(summary: Json) -> Card:
    if summary["privacy"]["mechanism"] == "none":
        return Card(COST, "Nothing", "No noise was added.")
    accuracy, baselines = (summary.get("utility") or {}).get("accuracy"), summary.get("baselines")
    reference = ((baselines or {}).get("without_noise") or {}).get("accuracy")
    text = "Without noise, the same training gets {} of 100 right."
    if reference is None and baselines:
        reference = baselines["overall"]["pooled"]
        text = "Pooling all records in one place, with no protection, gets {} of 100 right."
    if reference is None or accuracy is None:
        fix = "Train with baselines=true, or compare with a run with mechanism=none."
        return Card(COST, "Not measured", fix if accuracy else "It needs the regions' records.")
    return Card(COST, lost(reference - accuracy), text.format(in_hundred(reference)))


def lost(accuracy: float) -> str:
    return f"{in_hundred(accuracy)} fewer right" if accuracy >= 0.0005 else "No loss seen"


def _guarantee(summary: Json) -> Card:
    privacy = summary["privacy"]
    if privacy["epsilon"] is None:
        bare = [name for name, each in privacy["regions"].items() if each["epsilon"] is None]
        if len(bare) == len(privacy["regions"]):
            return Card(GUARANTEE, "None", "Keeping the records at home does not hide them.")
        return Card(GUARANTEE, "None", f"No noise protects {numbers.listing(bare)}.")
    worst = max(privacy["regions"], key=lambda name: privacy["regions"][name]["epsilon"])
    return Card(
        GUARANTEE,
        f"ε = {numbers.epsilon(privacy['epsilon'])}",
        f"Differential privacy at δ = {privacy['delta']:g}, for {privacy['unit']}. Smaller is "
        f"safer. This is the least protected region, {worst}.",
    )


def coverage(privacy: Json) -> list[tuple[str, str]]:
    """What the guarantee is about, as terms and their meanings."""
    unit, odds = privacy["unit"].capitalize(), numbers.count(1 / privacy["delta"])
    if privacy["unit"] == "one record":
        unit += ". A person with several records is protected less"
    return [
        ("Unit", f"{unit}."),
        (
            "Neighbours",
            f"Two tables that differ by {privacy['unit']}, {privacy['neighbours']}. Whatever "
            "leaves a region is about as likely with one as with the other; ε limits the gap.",
        ),
        (
            "δ",
            f"{privacy['delta']:g}, or 1 in {odds}: a small chance by which that limit may slip.",
        ),
        (
            "Covered",
            "Every update that a region sends in every round, and so every model. Regions' "
            "budgets do not add up, as each person is in one region.",
        ),
        (
            "Not covered",
            "What the model reveals about people in general, any other use of the same records, "
            "and a break-in at a region.",
        ),
    ]
