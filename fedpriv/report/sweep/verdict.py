"""A sweep's verdict in plain words: the selected run, and what each observer can learn."""

import math
from collections.abc import Sequence

from fedpriv.attacks.audit.result import Audit
from fedpriv.attacks.results import Attribute, Inconsistency, Inversion, TrapReconstruction
from fedpriv.core.metrics import METRICS
from fedpriv.core.settings.base import OBSERVERS, Observer
from fedpriv.report import experiments, wording
from fedpriv.report.disclosure import Withheld
from fedpriv.report.findings import QUESTIONS, findings, hidden_attacks, tested, untested
from fedpriv.report.run.verdict import is_weak
from fedpriv.report.sweep.tables import Point
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.numbers import in_hundred, several
from fedpriv.report.toolkit.page import Card, Exposure, Tone, Verdict
from fedpriv.report.wording import ACHIEVES, COST, GUARANTEE, NOT_SAFE
from fedpriv.runs.results import Summary
from fedpriv.runs.sweeps.select import Selection, read_selection
from fedpriv.runs.sweeps.sweep import Job, Sweep

_BY_CHANCE = (
    " A figure that is measured on a sample can lie a little above its proven limit, as here."
)
_BEYOND_GUESSING = 0.015  # of the members picked out, where guessing finds 0.01
_AS_STRICT = 1.01  # settings calibrated to one budget differ by less
_HIDDEN = "Sees each region's update, or only their sum or ciphertexts, as the setting has it."


def selected(
    sweep: Sweep, points: Sequence[Point]
) -> tuple[Selection | None, Job | None, Point | None]:
    selection = read_selection(sweep)
    job = sweep.jobs[selection.job] if selection and selection.job is not None else None
    return selection, job, next((point for point in points if job in point.jobs), None)


def sweep_verdict(sweep: Sweep, points: Sequence[Point]) -> Verdict:
    selection, _, chosen = selected(sweep, points)
    finished = [point for point in points if point.summaries]
    remarks: list[str] = []
    if failed := sum(point.failed for point in points):
        jobs = several(sum(len(point.jobs) for point in points), "job")
        remarks.append(f"{failed} of {jobs} failed: see the table of jobs.")
    if not finished:
        return Verdict("alarm", "No run of this sweep has finished.", remarks, (), ())
    bare = [point for point in finished if point.epsilon == math.inf]
    protected = [point for point in finished if point.epsilon != math.inf]
    # The one that the page leads with: the selected, or else the best of the strictest.
    sound = [point for point in finished if not point.refuted] or finished
    least = min(point.epsilon or 0 for point in sound)
    strictest = [point for point in sound if (point.epsilon or 0) <= _AS_STRICT * least]
    subject = chosen or max(strictest, key=_merit)
    proven = subject.epsilon != math.inf and not subject.refuted
    remarks += [*([wording.PICKING_OUT] if proven else []), _worst_finding(bare, protected)]
    remarks += wording.warnings(subject.summaries[0].privacy) if not subject.refuted else []
    remarks += wording.trusted(subject.summaries[0].privacy) if proven else []
    tone: Tone = "warning" if is_weak(subject.limit.tpr, subject.epsilon or 0) else "bounded"
    exposures = [_exposure(observer, bare, protected) for observer in OBSERVERS]
    refuted = [point.name.removesuffix(" (refuted)") for point in finished if point.refuted]
    budget = selection.question.describe() if selection else ""
    if refuted:
        headline = f"A measurement contradicted the guarantee of {numbers.listing(refuted)}."
        tone, headline = "alarm", f"{headline} Do not rely on it."
        if chosen:
            remarks.insert(0, f"Selected among the others: “{chosen.name}”. {_offer(chosen)}")
    elif chosen:
        remarks.insert(0, f"It scores best of those that keep to the budget: {budget}.")
        headline = f"Selected: “{chosen.name}”. {_offer(chosen)}"
    elif selection:
        tone, headline = "alarm", f"No run keeps to the budget: {budget}."
    elif not protected:
        tone, headline = "alarm", "No run of this sweep has a privacy guarantee."
    elif len(points) == 1:
        headline = f"All runs of this sweep have the same setting. {_offer(subject)}"
    else:
        advice = "No budget has been set. `fedpriv select` picks the best run within one."
        remarks += [advice] if len({point.table for point in finished}) == 1 else []
        headline = f"The strictest setting is “{subject.name}”. {_offer(subject)}"
    remarks = [*experiments.remarks(sweep), *remarks]
    return Verdict(tone, headline, remarks, _cards(finished, subject), exposures)


def _offer(point: Point) -> str:
    score = point.score
    right = f"It gets {wording.scored(point.metric, score.value)}" if score else "It finished"
    if point.epsilon == math.inf:
        return f"{right}, and has no guarantee."
    if is_weak(point.limit.tpr, point.epsilon or 0):
        return f"{right}, and its guarantee is weak: ε = {numbers.epsilon(point.epsilon)}."
    return f"{right}, and no attack can pick out {_at_most(point)}."


def _at_most(point: Point) -> str:
    return wording.at_most(point.limit.tpr, *(summary.privacy for summary in point.summaries))


def _merit(point: Point) -> float:
    return METRICS[point.metric].sign * found.value if (found := point.score) else -math.inf


def _cards(finished: Sequence[Point], subject: Point) -> list[Card]:
    """Return the subject's cards. Only runs on its table are compared with it."""
    privacy = subject.summaries[0].privacy
    guarantee = wording.REFUTED_CARD if subject.refuted else wording.UNPROTECTED_CARD
    if subject.epsilon != math.inf and not subject.refuted:
        guarantee = Card(
            GUARANTEE,
            f"ε = {numbers.epsilon(subject.epsilon)}",
            f"In the worst region, at δ = {numbers.delta(privacy.delta)}, for {privacy.unit}. That "
            "is one run's ε. A release of the run states the ε of all the sweep's runs together."
            + wording.if_aggregation_fails(privacy),
        )
    if subject.is_hidden:
        return [*wording.HIDDEN_CARDS, guarantee]
    cost = Card(COST, "Not measured", "The sweep has no run with mechanism=none to compare with.")
    if (score := subject.score) is None:
        return [Card(ACHIEVES, "Not measured", "No rows were held out."), cost, guarantee]
    metric, constant = subject.metric, subject.constant.value if subject.constant else None
    peers = [point for point in finished if point.table == subject.table]
    if bare := [p for p in peers if p.mechanism == "none" and p.score]:
        best = METRICS[metric].sign * max(map(_merit, bare))
        cost = wording.cost_card(metric, best, score.value, "Without protection, the model")
    achieves = wording.achieves_card(metric, score.value, constant, f"With “{subject.name}”.")
    return [achieves, cost, guarantee]


def _exposure(observer: Observer, bare: Sequence[Point], protected: Sequence[Point]) -> Exposure:
    """Return what one observer can learn, in the settings without a guarantee and with one."""
    measured, leaks = [], False
    for condition, group in (("Without noise", bare), ("With noise", protected)):
        attacked = [point for point in group if point.auc(observer)]
        if leaking := [point for point in attacked if point.leaks(observer)]:
            measured.append(f"{condition}, {_worst(leaking, len(attacked), observer)}")
        elif attacked:
            measured.append(f"{condition}, no attack was clearly better than guessing. {NOT_SAFE}")
        rebuilt = _best_inversions(group, observer)
        measured += [f"{condition}, {_reconstruction(each)}" for each in rebuilt]
        if (right := wording.guessed_right(_summaries(group), observer)) is not None:
            measured.append(f"{condition}, in replays, {wording.knowing_all_others(right)}")
        leaks |= bool(leaking) or any(each.leak for each in rebuilt) or (right or 0) > 0.5
        if others := _other_leaks(group, [observer], rebuilt):
            measured.append(f"{condition}, {others}")
            leaks = True
    summaries = _summaries([*bare, *protected])
    own = findings(*summaries, observer=observer)
    other_kinds = Attribute | Audit | TrapReconstruction | Inconsistency
    shown = {name for name, one in own if isinstance(one, other_kinds)}
    leaks |= any(one.leak for _, one in own if isinstance(one, Withheld))
    if questions := [question for kind, question in QUESTIONS.items() if kind in shown]:
        measured.append(f"Each run's own report has the results of {numbers.listing(questions)}.")
    hidden = any(summary.training.aggregation != "plain" for summary in summaries)
    return Exposure(
        observer=wording.NAMES[observer],
        sees=_HIDDEN if hidden and observer == "server" else wording.SEES[observer],
        proven=_proven(bare, protected),
        measured=measured + hidden_attacks(*summaries, observer=observer),
        untested=untested(summaries, observer),
        leaks=leaks,
    )


def _worst_finding(bare: Sequence[Point], protected: Sequence[Point]) -> str:
    said = []
    for condition, group in (("Without noise", bare), ("With noise", protected)):
        leaking = [(point, each) for point in group for each in OBSERVERS if point.leaks(each)]
        found = [(most.value, each) for point, each in leaking if (most := point.tpr(each))]
        above = any(
            (most := point.tpr(each)) and most.value > point.limit.tpr and not point.refuted
            for point, each in leaking
        )
        fraction, observer = max(found, key=lambda each: each[0], default=(0.0, None))
        if observer and fraction > _BEYOND_GUESSING:
            who = wording.in_sentence(observer)
            picked = f"{condition}, {who} picked out up to {in_hundred(fraction)} of 100 records."
            said.append(picked + _BY_CHANCE * above)
        elif leaking:
            said.append(f"{condition}, an attack told members from outsiders better than guessing.")
        elif any(point.auc() for point in group):
            said.append(f"{condition}, no attack clearly picked records out, which is no proof.")
        rebuilt = [each for each in _best_inversions(group) if each.beats_baseline]
        said += [f"{condition}, {_reconstruction(each)}" for each in rebuilt][:1]
        if others := _other_leaks(group, OBSERVERS, rebuilt):
            said.append(f"{condition}, {others}")
        replayed = (wording.guessed_right(_summaries(group), each) or 0 for each in OBSERVERS)
        if (right := max(replayed)) > 0.5:
            said.append(f"{condition}, in replays, {wording.knowing_all_others(right)}")
    said += hidden_attacks(*_summaries([*bare, *protected]))
    return " ".join(said) or "No membership attack was run."


def _other_leaks(
    points: Sequence[Point], observers: Sequence[Observer], quoted: Sequence[Inversion]
) -> str:
    """Return which attacks succeeded besides those on membership, and the `quoted` inversions."""
    names = [name for point in points for who in observers for name in point.other_leaks(who)]
    if any(each.beats_baseline for each in quoted):
        names = [name for name in names if name != "inversion"]
    questions = list(dict.fromkeys(QUESTIONS[name] for name in names))
    return f"an attack succeeded in {numbers.listing(questions)}." if questions else ""


def _summaries(points: Sequence[Point]) -> list[Summary]:
    return [summary for point in points for summary in point.summaries]


def _proven(bare: Sequence[Point], protected: Sequence[Point]) -> list[str]:
    if not protected:
        return [wording.NO_PROOF]
    void = [f"With “{point.name}”, nothing is proven." for point in protected if point.refuted]
    if not (sound := [point for point in protected if not point.refuted]):
        return void
    best, worst = (end(sound, key=lambda point: point.limit.tpr) for end in (min, max))
    proven = [f"With “{best.name}”, no attack can pick out {_at_most(best)}."]
    if _at_most(worst) != _at_most(best):
        weakest = numbers.in_hundred_limit(worst.limit.tpr)
        proven.append(f"The weakest limit is {weakest} in 100, with “{worst.name}”.")
    return proven + void + (["Without noise, nothing is proven."] if bare else [])


def _worst(leaking: Sequence[Point], attacked: int, observer: Observer) -> str:
    aucs = [(found.value, point) for point in leaking if (found := point.auc(observer))]
    auc, point = max(aucs, key=lambda each: each[0])
    text = "an attack beat guessing"
    if attacked > 1:
        text += f" in {len(leaking)} of {attacked} settings, most with “{point.name}”"
    text += f": it told a member from an outsider {in_hundred(auc)} times in 100"
    if found := point.tpr(observer):
        text += f", and picked out {in_hundred(found.value)} of 100 records"
    above = auc > point.limit.auc or bool(found and found.value > point.limit.tpr)
    return f"{text}.{_BY_CHANCE * (above and not point.refuted)}"


def _best_inversions(points: Sequence[Point], observer: Observer | None = None) -> list[Inversion]:
    """Return each observer's best reconstruction from saved updates, and then from replays."""
    found = tested(Inversion, *_summaries(points), observer=observer)
    best = {(one.replay, one.observer): one for one in sorted(found, key=lambda one: one.advantage)}
    return [best[key] for key in sorted(best)]


def _reconstruction(result: Inversion) -> str:
    source = "in a worst-case replay, not a saved round" if result.replay else "from an update"
    return f"{source}, {wording.rebuilt(result)}"
