"""A run's verdict in plain words. It states limits and findings, and never calls a run safe."""

from dataclasses import replace

from fedpriv.attacks.active.result import Inconsistency, TrapReconstruction
from fedpriv.attacks.attribute.result import Attribute
from fedpriv.attacks.audit.result import Audit
from fedpriv.attacks.membership.result import Membership, MembershipBound, Strongest
from fedpriv.attacks.reconstruction.result import Inversion
from fedpriv.core.result import Skipped
from fedpriv.core.settings.base import OBSERVERS, Observer
from fedpriv.report import wording
from fedpriv.report.disclosure import Withheld, hidden_in
from fedpriv.report.run import malicious, usefulness
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.numbers import in_hundred, in_hundred_limit
from fedpriv.report.toolkit.page import Card, Exposure, Tone, Verdict
from fedpriv.report.wording import (
    GUARANTEE,
    at_most,
    findings,
    hidden_attacks,
    in_sentence,
    ran,
    tested,
)
from fedpriv.runs.bounds import RunResults
from fedpriv.runs.results import Privacy, Summary
from fedpriv.runs.sweeps import sweep

# A limit above this share of the members rules out too little to lead with.
_WEAK = 0.25
_CAN_LEAK = Inversion | Attribute | TrapReconstruction | Inconsistency | Withheld
_SERVER_SEES = {
    "secure": "Sees only the sum of the updates, provided that it follows the protocol.",
    "pinned": "Sees only the sum of the updates, under masks whose keys the regions made.",
    "ckks": "Sees only ciphertexts, provided that no region gives it the key. That is assumed.",
}


def verdict_of(
    summary: Summary, bound: MembershipBound | None, refuted_in_sweep: bool = False
) -> Verdict:
    """Return the verdict. `bound` is the most that the guarantee lets any attack reach."""
    remarks = [_finding(summary), *wording.warnings(summary.privacy.caveats if bound else {})]
    remarks += [*wording.trusted(summary.privacy), *usefulness.remarks(summary)]
    hidden = hidden_in(summary).total
    scores = (
        wording.HIDDEN_CARDS if hidden else (usefulness.achieves(summary), usefulness.cost(summary))
    )
    cards = [*scores, _guarantee(summary.privacy)]
    exposures = [_exposure(summary, observer, bound) for observer in OBSERVERS]
    if summary.refuted or refuted_in_sweep:
        headline = "Do not rely on this run's guarantee: a measurement contradicted it."
        void = ["Nothing: a measurement contradicted the guarantee."]
        exposures = [replace(each, proven=void, limit=1.0) for each in exposures]
        if not summary.refuted:
            remarks.append("It was made on another job of this sweep, with the same training.")
        remarks.append("Every ε and limit of this run is only what was claimed.")
        return Verdict("alarm", headline, remarks, [*scores, wording.REFUTED_CARD], exposures)
    if bound is None:
        headline = "This run has no privacy guarantee: any person's record may be exposed."
        return Verdict("alarm", headline, remarks, cards, exposures)
    limit, epsilon = bound.tpr_at_1pct_fpr, summary.privacy.epsilon or 0
    tone: Tone = "warning"
    if limit > _WEAK:
        share = in_hundred_limit(limit)
        headline = f"The guarantee is weak: it lets an attack pick out {share} of 100 people."
    elif epsilon > wording.LARGE_EPSILON:
        headline = (
            f"The guarantee is weak: at ε = {numbers.epsilon(epsilon)}, some people may be exposed "
            f"almost outright, though no attack can pick out {at_most(limit)} in the data."
        )
    else:
        tone = "bounded"
        headline = f"With this noise, no attack can pick out {at_most(limit)} in the data."
    return Verdict(tone, headline, [wording.PICKING_OUT, *remarks], cards, exposures)


def caveats(results: RunResults) -> list[str]:
    found = list(results.summary.privacy.caveats.values())
    if (results.run.path.resolve().parent / sweep.FILE).exists():
        found.append(
            "This run is one job of a sweep. The jobs share their records, so releasing several "
            "spends more than this ε: the sweep's report gives the total."
        )
    failures = results.summary.training.failures
    if missing := sorted({name for each in failures.values() for name in each}):
        found.append(
            f"In {numbers.several(len(failures), 'round')} an update was missing or refused, "
            f"from {numbers.listing(missing)}. A missing update still counts towards ε."
        )
    return found


def _finding(summary: Summary) -> str:
    """Return the worst that was measured."""
    if not ran(summary):
        return "No attack was run, so nothing here was tested."
    sentences, best = [], summary.strongest
    if leaking := [observer for observer, each in best.items() if each.found]:
        # Of observers who do equally well, the one who sees least.
        observer = max(leaking, key=lambda name: best[name].result.auc)
        _, result = best[observer].telling
        did = "told members from outsiders better than guessing"
        if result.tpr_lower > 0.01:
            did = f"{_picked_out(result)}: it could tell that their records were used"
        sentences.append(f"An attack by {in_sentence(observer)} {did}.")
        sentences += _against_limit(summary)
    sentences += [malicious.rebuilt(one) for one in tested(TrapReconstruction, summary) if one.leak]
    if any(one.leak for one in tested(Inconsistency, summary)):
        sentences.append("A malicious server singled out one region's update from the sum.")
    for inversion in tested(Inversion, summary):
        if inversion.leak:
            where = "a worst-case replay" if inversion.replay else "saved updates"
            cells = in_hundred(inversion.cell_accuracy)
            sentences.append(f"From {where}, an attack rebuilt {cells} of 100 recorded values.")
    leaked = [each.column for each in tested(Attribute, summary) if each.leak]
    sentences += [f"The model leaks its members' “{column}”." for column in leaked]
    for audit in tested(Audit, summary):
        # A small lower bound under a claim that holds is no news.
        least = audit.epsilon_lower_bound
        if least and (summary.privacy.epsilon is None or audit.refuted):
            sentences.append(f"An audit showed that ε is at least {numbers.general(least)}.")
    sentences += hidden_attacks(summary)
    if not sentences:
        sentences.append("The attacks that were tried found no clear leak, which is no proof.")
    if spared := [in_sentence(each) for each in OBSERVERS if not ran(summary, observer=each)]:
        sentences.append(f"No attack was run for {numbers.listing(spared)}.")
    return " ".join(sentences)


def _against_limit(summary: Summary) -> list[str]:
    """Return whether the membership attacks kept to the proven limit, if there is one."""
    pairs = [(one, one.bound) for one in tested(Membership, summary) if one.bound]
    if not pairs:
        return []
    if any(one.refuted for one, _ in pairs):
        return ["That is beyond the proven limit."]
    if any(one.auc_interval[0] > b.auc or one.tpr_lower > b.tpr_at_1pct_fpr for one, b in pairs):
        return ["That is a little above the proven limit, by no more than chance may explain."]
    if any(one.auc > b.auc or (one.tpr_at_1pct_fpr or 0) > b.tpr_at_1pct_fpr for one, b in pairs):
        return ["That meets the proven limit, within the measurement's likely range."]
    return ["That stays within the proven limit."]


def _guarantee(privacy: Privacy) -> Card:
    if privacy.epsilon is None:
        bare = [name for name, each in privacy.regions.items() if each.epsilon is None]
        if len(bare) == len(privacy.regions):
            return wording.UNPROTECTED_CARD
        return Card(GUARANTEE, "None", f"No noise protects {numbers.listing(bare)}.")
    worst = max(privacy.regions, key=lambda name: privacy.regions[name].epsilon or 0)
    which = (
        wording.if_aggregation_fails(privacy) or f" This is the least protected region, {worst}."
    )
    return Card(
        GUARANTEE,
        f"ε = {numbers.epsilon(privacy.epsilon)}",
        f"Differential privacy at δ = {privacy.delta:g}, for {privacy.unit}. Smaller is "
        f"safer.{which}",
    )


def _exposure(summary: Summary, observer: Observer, bound: MembershipBound | None) -> Exposure:
    """Return what one observer can learn: proven, measured and not tested."""
    best = summary.strongest.get(observer)
    measured, leaks = ([_membership(best)], _leaks(best)) if best else ([], False)
    for _, one in findings(summary, observer=observer):
        if isinstance(one, Inversion | Attribute | Audit):
            measured.append(_measured(one))
        elif isinstance(one, TrapReconstruction):
            measured.append(malicious.rebuilt(one))
        elif isinstance(one, Inconsistency):
            measured.append(malicious.singled_out(one))
        leaks |= isinstance(one, _CAN_LEAK) and one.leak
    measured += hidden_attacks(summary, observer=observer)
    if (right := wording.guessed_right([summary], observer)) is not None:
        measured.append(f"In replays, {wording.knowing_all_others(right)}")
        leaks |= right > 0.5
    proven = wording.NO_PROOF
    if bound:
        proven = (
            f"No attack can pick out {at_most(bound.tpr_at_1pct_fpr)} in the data, or tell a "
            f"member from an outsider more than {in_hundred_limit(bound.auc)} times in 100."
        )
    aggregation = summary.training.aggregation if observer == "server" else "plain"
    return Exposure(
        observer=wording.NAMES[observer],
        sees=_SERVER_SEES.get(aggregation, wording.SEES[observer]),
        proven=[proven],
        measured=measured,
        untested=_untested(summary, observer),
        limit=bound.tpr_at_1pct_fpr if bound else 1.0,
        found=best.telling[1].tpr_at_1pct_fpr if best else None,
        leaks=leaks,
    )


def _picked_out(result: Membership) -> str:
    if (found := result.tpr_estimate) is None:
        return "had too few records to count the people picked out"
    share, low, high = map(in_hundred, (found.value, *found.ends))
    whom = "chosen people" if result.replays else "people"
    return f"picked out {share} of 100 {whom} in the data (likely range {low} to {high})"


def _leaks(best: Strongest) -> bool:
    return best.found or best.telling[1].tpr_lower > 0.01


def _membership(best: Strongest) -> str:
    (name, result), tried = best.telling, len(best.tried)
    if not _leaks(best):
        text = f"No attack was clearly better than guessing ({tried} tried)"
        return f"{text}: “{name}” {_picked_out(result)}. {wording.NOT_SAFE}"
    who = f"The strongest of {tried} attacks ({name})" if tried > 1 else f"One attack ({name})"
    text = (
        f"{who} {_picked_out(result)}. It tells a member from an outsider "
        f"{in_hundred(result.auc)} times in 100, where guessing gives 50."
    )
    regions = result.regions
    worst = max(regions, key=lambda region: regions[region].auc_interval[0], default=None)
    if worst is not None and regions[worst].auc_interval[0] > result.auc_interval[1]:
        text += f" In {worst}, it is {in_hundred(regions[worst].auc)} times in 100."
    return text


def _measured(result: Inversion | Attribute | Audit) -> str:
    if isinstance(result, Inversion):
        rows = numbers.general(result.rows_per_batch)
        replay = f"In a worst-case replay on {rows} records, which is not a saved round"
        text = f"{replay if result.replay else 'From saved updates'}, {wording.rebuilt(result)}"
        if result.row_accuracy:
            text += f" It rebuilt {in_hundred(result.row_accuracy)} of 100 records whole."
        return text
    if isinstance(result, Attribute):
        outcome = "a leak" if result.leak else "no clear leak"
        return (
            f"An attack guessed the column “{result.column}” for "
            f"{in_hundred(result.member_accuracy)} of 100 people in the data, and for "
            f"{in_hundred(result.non_member_accuracy)} of 100 outsiders: {outcome}."
        )
    least = numbers.general(result.epsilon_lower_bound)
    ending = "." if result.noise_as_claimed else ", and that the noise is not as claimed."
    ending = ", which refutes the guarantee." if result.epsilon_refuted else ending
    return f"An audit with planted records showed that ε is at least {least}{ending}"


def _untested(summary: Summary, observer: Observer) -> list[str]:
    # Without a guarantee there is no claim to audit.
    sentences = wording.untested([summary], observer, audit=summary.privacy.epsilon is not None)
    holds_model = observer == "region" or summary.training.aggregation != "ckks"
    on_model = summary.strongest.get("model")
    if holds_model and on_model and _leaks(on_model) and not ran(summary, "membership", observer):
        sentences.append("It has the final model too, so it learns at least as much as above.")
    skipped: dict[str, list[str]] = {}
    for attack, one in findings(summary, observer=observer):
        if isinstance(one, Skipped) and not one.ran:
            skipped.setdefault(one.skipped, []).append(attack)
    return sentences + [f"{', '.join(names)}: {reason}" for reason, names in skipped.items()]
