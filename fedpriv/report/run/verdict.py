"""A run's verdict in plain words. It states limits and findings, and never calls a run safe."""

from collections.abc import Sequence
from dataclasses import replace

from fedpriv.attacks.audit.result import Audit
from fedpriv.attacks.membership.result import Membership, MembershipBound, Strongest, within_reach
from fedpriv.attacks.results import (
    Attribute,
    Inconsistency,
    Inversion,
    InversionScores,
    TrapReconstruction,
)
from fedpriv.core.result import Estimate, Skipped
from fedpriv.core.settings.base import OBSERVERS, Observer
from fedpriv.report import wording
from fedpriv.report.disclosure import Withheld, hidden_in
from fedpriv.report.findings import findings, hidden_attacks, ran, tested, untested
from fedpriv.report.run import usefulness
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.numbers import in_hundred, in_hundred_limit
from fedpriv.report.toolkit.page import Card, Exposure, Tone, Verdict
from fedpriv.report.wording import NOT_SAFE, TRICKS, at_most, in_sentence
from fedpriv.runs.bounds import RunResults
from fedpriv.runs.results import Privacy, Summary
from fedpriv.runs.sweeps import sweep

Named = tuple[str, Membership]  # an attack, and its result

# A limit above this fraction of the members rules out too little to lead with.
_WEAK = 0.25
VOID = "Nothing: a measurement contradicted the guarantee."
_RARE = "the saved rounds, for records with a rare value"
_CAN_LEAK = Inversion | Attribute | TrapReconstruction | Inconsistency | Withheld
_SERVER_SEES = {
    "secure": "Sees only the sum of the updates, provided that it follows the protocol.",
    "pinned": "Sees only the sum of the regions' updates: they mask their own parts.",
    "ckks": "Sees only encrypted updates, assuming that no region gives it the key.",
}


def is_weak(limit: float, epsilon: float) -> bool:
    """Return whether a guarantee rules out little. `limit` is that on the members picked out."""
    return limit > _WEAK or epsilon > wording.LARGE_EPSILON


def verdict_of(
    summary: Summary, bound: MembershipBound | None, refuted_in_sweep: bool = False
) -> Verdict:
    """Return the verdict. `bound` is the most that the guarantee lets any attack reach."""
    remarks = [_finding(summary, bound), *wording.warnings(summary.privacy)]
    remarks += [*wording.trusted(summary.privacy), *usefulness.remarks(summary)]
    scores = wording.HIDDEN_CARDS
    if not hidden_in(summary).total:
        scores = usefulness.achieves(summary), usefulness.cost(summary)
    cards = [*scores, _guarantee(summary.privacy)]
    exposures = [_exposure(summary, observer, bound) for observer in wording.observers(summary)]
    if summary.refuted or refuted_in_sweep:
        headline = "Do not rely on this run's guarantee: a measurement contradicted it."
        exposures = [replace(each, proven=[VOID], limit=1.0) for each in exposures]
        if not summary.refuted:
            remarks.append(
                "The measurement was made on another job of this sweep, with the same training."
            )
        remarks.append("Every ε and limit of this run is only what was claimed.")
        return Verdict("alarm", headline, remarks, [*scores, wording.REFUTED_CARD], exposures)
    if bound is None:
        headline = "This run has no privacy guarantee: any record may be exposed."
        return Verdict("alarm", headline, remarks, cards, exposures)
    limit, epsilon = bound.tpr_at_1pct_fpr, summary.privacy.epsilon or 0
    tone: Tone = "warning"
    protected, most = wording.protected(summary.privacy), at_most(limit, summary.privacy)
    if limit > _WEAK:
        count = in_hundred_limit(limit)
        headline = f"The guarantee is weak: it lets an attack pick out {count} of 100 {protected}."
    elif epsilon > wording.LARGE_EPSILON:
        headline = (
            f"The guarantee is weak: at ε = {numbers.epsilon(epsilon)}, some {protected} may be "
            f"exposed almost outright, though no attack can pick out {most} in the data."
        )
    else:
        tone = "bounded"
        headline = f"With this noise, no attack can pick out {most} in the data."
    return Verdict(tone, headline, [wording.PICKING_OUT, *remarks], cards, exposures)


def caveats(results: RunResults) -> list[str]:
    found = list(results.summary.privacy.caveats.values())
    if (results.run.path.resolve().parent / sweep.FILE).exists():
        found.append(
            "This run is one job of a sweep. The jobs share their records, so releasing several "
            "spends more than this ε: the sweep's report gives the total."
        )
    if void := results.run.void_rounds():
        found.append(
            f"The model did not learn from {numbers.several(len(void), 'round')}, in which the "
            "regions' masked updates could not be added up."
        )
    failures = results.summary.training.failures
    if missing := sorted({name for each in failures.values() for name in each}):
        found.append(
            f"In {numbers.several(len(failures), 'round')} an update was missing or refused, "
            f"from {numbers.listing(missing)}. A missing update still counts towards ε."
        )
    return found


def _finding(summary: Summary, bound: MembershipBound | None) -> str:
    """Return the sentences on the worst leak that the attacks measured."""
    replayed = {
        observer: right
        for observer in OBSERVERS
        if (right := wording.guessed_right([summary], observer)) is not None
    }
    if not (ran(summary) or replayed):
        return "No attack was run, so the model's privacy was not put to the test."
    sentences = _worst_membership(summary, bound)
    if (right := max(replayed.values(), default=0.5)) > 0.5:
        sentences.append(f"In replays of the training, {wording.knowing_all_others(right)}")
    if summary.leakage and summary.leakage.refuted:
        sentences.append("The leakage that was measured in replays is beyond its proven limit.")
    sentences += [_trapped(one) for one in tested(TrapReconstruction, summary) if one.leak]
    if any(one.leak for one in tested(Inconsistency, summary)):
        sentences.append("A malicious server singled out one region's update from the sum.")
    sentences += _most_rebuilt(tested(Inversion, summary))
    leaked = [each.column for each in tested(Attribute, summary) if each.leak]
    sentences += [f"The model gives away “{name}” for records in the data." for name in leaked]
    for audit in tested(Audit, summary):
        # A small lower bound under a claim that holds is no news.
        least = audit.epsilon_lower_bound
        if least and (summary.privacy.epsilon is None or audit.refuted):
            sentences.append(f"An audit showed that ε is at least {numbers.general(least)}.")
    sentences += hidden_attacks(summary)
    if not sentences:
        sentences.append("The attacks that were tried found no clear leak, which is no proof.")
    unattacked = [each for each in OBSERVERS if not ran(summary, observer=each)]
    if spared := [in_sentence(each) for each in unattacked if each not in replayed]:
        sentences.append(f"No attack was run for {numbers.listing(spared)}.")
    return " ".join(sentences)


def _worst_membership(summary: Summary, bound: MembershipBound | None) -> list[str]:
    """Return the sentences on the membership attack that did best, if any beat guessing."""
    leaking = {observer: best for observer, best in summary.strongest.items() if best.leaks}
    if not leaking:
        return []
    # Of observers who do equally well, the one who sees least.
    observer = max(leaking, key=lambda name: (leaking[name].found, leaking[name].result.auc))
    best, result = leaking[observer], leaking[observer].surest
    attack, told = f"An attack by {in_sentence(observer)}", "could tell whose records were used"
    if result.picks_out:
        said = f"{attack} {_picked_out(result)}: it could tell that they were used."
    elif not best.found and (exposed := best.exposed_region):
        right = _told_apart(exposed[1].auc_estimate)
        return [f"{attack} {told} in {exposed[0]}: it got that right {right}."]
    else:
        said = f"{attack} {told}: it got that right {_told_apart(result.auc_estimate)}."
    return [said, *_against_limit(tested(Membership, summary), result, bound)]


def _most_rebuilt(results: Sequence[Inversion]) -> list[str]:
    """Return a sentence for each source that gave records away, with the best observer's figure."""
    sources: dict[str, list[InversionScores | None]] = {
        "a worst-case replay of one small training step": [each for each in results if each.replay],
        "saved updates": [each for each in results if not each.replay],
        _RARE: [each.rare_rows for each in results],
    }
    return [
        f"From {source}, {wording.rebuilt(max(leaks, key=lambda each: each.cell_accuracy))}"
        for source, found in sources.items()
        if (leaks := [each for each in found if each and each.beats_baseline])
    ]


def _against_limit(
    results: Sequence[Membership], quoted: Membership, bound: MembershipBound | None
) -> list[str]:
    """Return whether the membership attacks kept to the proven limit, if there is one."""
    if bound is None:
        return []
    if any(one.refuted for one in results):
        return ["An attack went beyond the proven limit, by more than chance explains."]
    if above := _above_limit(quoted, quoted, bound):
        return [above]
    if any(_above_limit(one, one, bound) for one in results):
        return [
            "That stays within the proven limit. Another attack's figure lies a little above its "
            "limit, as can happen by chance in a sample."
        ]
    return ["That stays within the proven limit."]


def _above_limit(
    finder: Membership | None, teller: Membership | None, bound: MembershipBound | None
) -> str:
    """Return why the records picked out by one attack, or the AUC of another, read above the
    proven limit. It is empty if neither does."""
    if bound is None:
        return ""
    pairs = [(finder.tpr_estimate, bound.tpr_at_1pct_fpr)] if finder else []
    pairs += [(teller.auc_estimate, bound.auc)] if teller else []
    above = [(found, limit) for found, limit in pairs if found and found.value > limit]
    if not above:
        return ""
    if any(each and each.refuted for each in (finder, teller)):
        return "That is beyond the proven limit, by more than chance explains."
    limits = numbers.listing([in_hundred_limit(limit) for _, limit in above])
    text = (
        f"That lies above the proven limit of {limits}, and is no contradiction: it was measured "
        "on a sample, and "
    )
    if all(found.ends[0] <= limit for found, limit in above):
        return f"{text}the limit lies within its likely range."
    return f"{text}a likely range misses the true figure about 1 time in 20."


def _guarantee(privacy: Privacy) -> Card:
    if privacy.epsilon is None:
        bare = [name for name, each in privacy.regions.items() if each.epsilon is None]
        if len(bare) == len(privacy.regions):
            return wording.UNPROTECTED_CARD
        return Card(wording.GUARANTEE, "None", f"No noise protects {numbers.listing(bare)}.")
    worst = max(privacy.regions, key=lambda name: privacy.regions[name].epsilon or 0)
    which = f" Each region has its own ε, and this is the largest, that of {worst}."
    if len({numbers.epsilon(each.epsilon) for each in privacy.regions.values()}) == 1:
        which = " It is the same in every region." if len(privacy.regions) > 1 else ""
    return wording.guarantee_card(privacy, wording.if_aggregation_fails(privacy) or which)


def _exposure(summary: Summary, observer: Observer, bound: MembershipBound | None) -> Exposure:
    """Return what one observer can learn: proven, measured and not tested."""
    best = summary.strongest.get(observer)
    tried = _tried(summary, observer) if best else []
    measured, leaks = ([_membership(best, tried, bound)], best.leaks) if best else ([], False)
    for _, one in findings(summary, observer=observer):
        if not isinstance(one, Membership | Skipped):
            measured.append(_measured(one))
        leaks |= isinstance(one, _CAN_LEAK) and one.leak
    measured += hidden_attacks(summary, observer=observer)
    if (right := wording.guessed_right([summary], observer)) is not None:
        measured.append(f"In replays, {wording.knowing_all_others(right)}")
        leaks |= right > 0.5
    proven = wording.NO_PROOF
    if bound:
        most = at_most(bound.tpr_at_1pct_fpr, summary.privacy)
        proven = (
            f"No attack can pick out {most} in the data, or tell a "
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
        found=_finds_most(tried)[1].tpr_at_1pct_fpr if tried else None,
        leaks=leaks,
    )


def _picked_out(result: Membership) -> str:
    if (found := result.tpr_estimate) is None:
        return "had too few records to count those picked out"
    count, low, high = map(in_hundred, (found.value, *found.ends))
    whom = "chosen records" if result.replays else "records"
    return f"picked out {count} of 100 {whom} in the data (likely range {low} to {high})"


def _told_apart(auc: Estimate) -> str:
    count, low, high = map(in_hundred, (auc.value, *auc.ends))
    return f"{count} times in 100 (likely range {low} to {high}), where guessing gives 50"


def _tried(summary: Summary, observer: Observer) -> list[Named]:
    """Return the membership attacks that the observer could make, those on its own view first."""
    return [
        (name, one)
        for who in within_reach(observer)
        for name, one in findings(summary, observer=who)
        if isinstance(one, Membership)
    ]


def _finds_most(tried: Sequence[Named]) -> Named:
    return max(tried, key=lambda each: (each[1].tpr_at_1pct_fpr or 0, each[1].auc))


def _membership(best: Strongest, tried: Sequence[Named], bound: MembershipBound | None) -> str:
    """Describe the attack that picked out the most records, and the one with the highest AUC."""
    (finder, found), count = _finds_most(tried), len(best.tried)
    teller, told = max(tried, key=lambda each: each[1].auc)
    if not best.leaks:
        text = f"No attack was clearly better than guessing ({count} tried). "
        text += f"The one that found most ({finder})" if count > 1 else f"It ({finder})"
        said = [f"{text} {_picked_out(found)}.", _above_limit(found, found, bound), NOT_SAFE]
        return " ".join(filter(None, said))
    tells = f"tells a member from an outsider {_told_apart(told.auc_estimate)}."
    if told is found:
        who = f"The strongest of {count} attacks" if count > 1 else "One attack"
        said = [f"{who} ({finder}) {_picked_out(found)}.", f"It {tells}"]
    else:
        said = [f"Of {count} attacks, the one that found most ({finder}) {_picked_out(found)}."]
        said.append(f"The best overall ({teller}) {tells}")
    # Each remark follows the figure that it is about.
    said.insert(1, _above_limit(found, None, bound))
    said.append(_above_limit(None, told, bound))
    if best.found and not told.leak:
        right = _told_apart(best.result.auc_estimate)
        said.append(f"The leak is clearest with {best.quoted}: {right}.")
    if exposed := best.exposed_region:
        region, scores = exposed
        if not best.found or scores.auc_interval[0] > told.auc_interval[1]:
            said.append(f"In {region}, an attack is right {_told_apart(scores.auc_estimate)}.")
    return " ".join(filter(None, said))


def _measured(result: Inversion | Attribute | Audit | TrapReconstruction | Inconsistency) -> str:
    if isinstance(result, TrapReconstruction):
        return _trapped(result)
    if isinstance(result, Inconsistency):
        return _singled_out(result)
    if isinstance(result, Inversion):
        rows = numbers.general(result.rows_per_batch)
        replay = f"In a worst-case replay, one step on {rows} records that this run never sent"
        text = f"{replay if result.replay else 'From saved updates'}, {wording.rebuilt(result)}"
        if result.row_accuracy and result.beats_baseline:  # a guess gets common records whole too
            text += f" It rebuilt {in_hundred(result.row_accuracy)} of 100 records whole."
        if result.rare_rows:
            text += f" From {_RARE}, {wording.rebuilt(result.rare_rows)}"
        return text
    if isinstance(result, Attribute):
        outcome = "a leak" if result.leak else "no clear leak"
        return (
            f"An attack guessed the column “{result.column}” for "
            f"{in_hundred(result.member_accuracy)} of 100 records in the data, and for "
            f"{in_hundred(result.non_member_accuracy)} of 100 outsiders: {outcome}."
        )
    least = numbers.general(result.epsilon_lower_bound)
    ending = "." if result.noise_as_claimed else ", and that the noise is not as claimed."
    ending = ", which refutes the guarantee." if result.epsilon_refuted else ending
    return f"An audit with planted records showed that ε is at least {least}{ending}"


def _trapped(result: TrapReconstruction) -> str:
    traps = "With traps, which are weights chosen to make single records stand out, the server"
    text = f"{traps} rebuilt whole records no better than guessing. {NOT_SAFE}"
    if result.rebuilt:
        text = (
            f"{traps} rebuilt {numbers.count(result.rows_right)} whole records. Of the "
            f"{numbers.count(result.sure_rows)} that it was sure of, "
            f"{numbers.count(result.sure_right)} were right."
        )
    if (read := result.hidden_column) and read.leak:
        text += (
            f" It read the column “{read.column}” for {in_hundred(read.member_accuracy)} of 100 "
            f"named records; guessing gets {in_hundred(read.baseline_accuracy)}."
        )
    return text


def _singled_out(result: Inconsistency) -> str:
    said = []
    if worked := [TRICKS[each.trick] for each in result.attempts if each.singled_out]:
        sent = numbers.listing(worked)
        said.append(f"It singled out one region's update by sending the rest {sent}.")
    else:
        said.append("It did not single out a region's update.")
    if stopped := [TRICKS[each.trick] for each in result.attempts if each.stopped]:
        said.append(f"The protocol stopped it when it sent the rest {numbers.listing(stopped)}.")
    return " ".join(said)


def _untested(summary: Summary, observer: Observer) -> list[str]:
    # Without a guarantee there is no claim to audit.
    sentences = untested([summary], observer, audit=summary.privacy.epsilon is not None)
    holds_model = observer == "region" or summary.training.aggregation != "ckks"
    on_model = summary.strongest.get("model")
    if holds_model and on_model and on_model.leaks and not ran(summary, "membership", observer):
        sentences.append("It learns at least as much as whoever gets only the final model.")
    skipped: dict[str, list[str]] = {}
    for attack, one in findings(summary, observer=observer):
        if isinstance(one, Skipped) and not one.ran:
            skipped.setdefault(one.skipped, []).append(attack)
    return sentences + [
        f"{numbers.listing(names)} could not run. {reason}" for reason, names in skipped.items()
    ]
