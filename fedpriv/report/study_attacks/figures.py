"""The figures of the attacks on a study."""

import numpy as np

from fedpriv.attacks.study.result import PROTECTIONS, Rebuilding, ReleaseMembership, StudyAttacks
from fedpriv.report.run.figures import finish_roc
from fedpriv.report.study_attacks.tables import GUESSING, protection_words
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.style import COLOURS, GREY, INK, Chart

_COLOURS = dict(zip(PROTECTIONS, (COLOURS[0], COLOURS[4], COLOURS[1]), strict=True))
_DASHES = dict(zip(PROTECTIONS, ("-", "-.", "--"), strict=True))


def charts(found: StudyAttacks) -> list[Chart]:
    """Call this within `style.styled`."""
    drawn = [_roc(found, attack)] if (attack := found.clearest_membership) else []
    return drawn + ([_rebuilt(found, found.rebuilding)] if found.rebuilding else [])


def _roc(found: StudyAttacks, attack: ReleaseMembership) -> Chart:
    lowest = 1e-3 if attack.scores["noise"].non_members >= 2000 else 1e-2
    rates = np.geomspace(lowest, 1, 80)
    figure, axes = style.new_panel()
    axes.plot(attack.limit.fpr, attack.limit.tpr, color=INK, lw=1.2, label="Limit under the noise")
    axes.plot(rates, rates, color=GREY, linewidth=1, linestyle=":", label="Guessing")
    for way, curve in attack.roc.items():
        name = "No protection" if way == "none" else protection_words(way, found)
        picked_out = np.interp(rates, curve.fpr, curve.tpr)
        axes.plot(rates, picked_out, _DASHES[way], color=_COLOURS[way], label=name)
    finish_roc(figure, axes, lowest)
    noisy, exact = (numbers.score(attack.scores[way].auc) for way in ("noise", "none"))
    text = (
        f"The attack on the {attack.release}. Higher means more exposed. Its AUC is {noisy} with "
        f"the noise, and {exact} without. A measured curve comes from a sample, so it can cross "
        "the limit by chance."
    )
    return Chart("roc", "Members picked out, against false alarms", text, figure)


def _rebuilt(found: StudyAttacks, rebuilding: Rebuilding) -> Chart:
    ways = PROTECTIONS[::-1]
    results = [*(rebuilding.found[way] for way in ways), rebuilding.guessing]
    names = ["No protection", *(protection_words(way, found) for way in ways[1:]), GUESSING]
    figure, axes = style.new_panel()
    places = np.arange(len(names))
    axes.barh(places, [each.unique for each in results], color=[*map(_COLOURS.get, ways), GREY])
    axes.hlines(places, *zip(*(each.unique_interval for each in results), strict=True), color=INK)
    chances = [np.nan if each.chance is None else each.chance for each in results]
    label = "If left out of the tables"
    axes.plot(chances, places, "D", label=label, color=INK, mfc="white", clip_on=False, zorder=3)
    style.name_rows(axes, names, 18)
    axes.set(xlabel="Unique rows rebuilt", xlim=(0, 1))
    style.plain_ticks(axes.xaxis, percent=True)
    style.legend_below(figure, 1)
    pairs = zip(names, results, strict=True)
    text = " ".join(f"{name}: {numbers.percent(each.unique)}." for name, each in pairs)
    return Chart("reconstruction", "Unique rows rebuilt from the tables", text, figure)
