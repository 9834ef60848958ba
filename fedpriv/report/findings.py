"""Reading summary.json: one finding for each attack and observer, and what qualifies them."""

from dataclasses import dataclass

from fedpriv.core.files import Json
from fedpriv.core.stored.run import SavedRun
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.table import Estimate
from fedpriv.runs import bounds
from fedpriv.runs.sweeps import sweep

OBSERVERS = ("model", "region", "server")
NOT_TESTED = "not tested"

_OTHER_KINDS = ("inversion", "attribute", "canary")


@dataclass(frozen=True)
class Finding:
    attack: str
    observer: str
    result: Json

    @property
    def kind(self) -> str:
        return self.attack if self.attack in _OTHER_KINDS else "membership"

    @property
    def skipped(self) -> str | None:
        """Why it could not run."""
        return self.result.get("skipped")

    @property
    def hidden(self) -> bool:
        """Whether it ran, and counts as skipped only because its figures may not be shown."""
        return bool(self.result.get("hidden"))


def findings(summary: Json, kind: str | None = None) -> list[Finding]:
    found = [
        Finding(attack, each.get("observer", "server"), each)
        for attack, result in summary["attacks"].items()
        for each in (result.get("observers") or {"": result}).values()
    ]
    found.sort(key=lambda finding: OBSERVERS.index(finding.observer))
    return [finding for finding in found if kind in (None, finding.kind)]


def tested(summary: Json, kind: str | None = None) -> list[Finding]:
    return [finding for finding in findings(summary, kind) if not finding.skipped]


def ran(summary: Json, kind: str | None = None) -> list[Finding]:
    """Those that were tested, and those whose figures are hidden."""
    return [each for each in findings(summary, kind) if each.hidden or not each.skipped]


def hidden_attacks(*summaries: Json, observer: str | None = None) -> list[str]:
    """A sentence on the attacks whose figures are hidden, if any. Hiding must not read as safe."""
    found = [
        each
        for summary in summaries
        for each in findings(summary)
        if each.hidden and observer in (None, each.observer)
    ]
    if not found:
        return []
    names = numbers.listing(list(dict.fromkeys(each.attack for each in found)))
    leak = any(each.result["leak"] for each in found)
    outcome = "They show a leak." if leak else "They show no clear leak, which is no proof."
    return [f"The figures of {names} are hidden, as they could show people's answers. {outcome}"]


def estimate(result: Json, key: str) -> Estimate | None:
    if result.get(key) is None:
        return None
    return Estimate(result[key], *(result.get(f"{key}_interval") or ()))


def proven_tradeoff(run: SavedRun, summary: Json) -> Tradeoff | None:
    """The curve that no attack on any region can pass."""
    if summary["privacy"]["epsilon"] is None:
        return None
    return bounds.worst_of(list(bounds.region_tradeoffs(run).values()))


def proven_bound(run: SavedRun, summary: Json) -> Json | None:
    """The most that any attack can reach. An attack's result holds it already."""
    recorded = [each.result.get("bound") for each in tested(summary, "membership")]
    # A region's own copy of a deployment records the bound of that region alone.
    if run.manifest.origin == "simulation" and recorded and recorded[0]:
        return dict(recorded[0])
    tradeoff = proven_tradeoff(run, summary)
    return found.to_dict() if tradeoff and (found := bounds.bound(tradeoff)) else None


def assumptions(*summaries: Json) -> list[str]:
    """What each attacker knew, how each was limited, and why any could not run."""
    said: dict[str, list[Finding]] = {}
    for finding in (each for summary in summaries for each in findings(summary)):
        # A note tells of its own run's figures, and is left to that run's page.
        for text in _qualifications(finding.result, with_note=len(summaries) == 1):
            said.setdefault(text, []).append(finding)
    return [f"{_named(group)}: {text}" for text, group in said.items()]


def _qualifications(result: Json, with_note: bool) -> list[str]:
    keys = ("knowledge", "note", "limited") if with_note else ("knowledge", "limited")
    texts = [result[key] for key in keys if result.get(key)]
    if (reason := result.get("skipped")) and not result.get("hidden"):
        texts.append(f"Not tested. {reason}")
    if result.get("partial"):
        texts.append("It was interrupted, and its figures cover the part that it finished.")
    if result.get("controls", {}).get("known_leak", {}).get("found") is False:
        texts.append("It missed a known leak, so its finding nothing here means little.")
    return texts


def caveats(run: SavedRun, summary: Json) -> list[str]:
    found = list(summary["privacy"]["caveats"].values())
    if (run.path.resolve().parent / sweep.FILE).exists():
        found.append(
            "This run is one job of a sweep. The jobs share their records, so releasing several "
            "spends more than this ε: the sweep's report gives the total."
        )
    failures = summary["training"]["failures"]
    if missing := sorted({name for each in failures.values() for name in each}):
        found.append(
            f"In {numbers.several(len(failures), 'round')} an update was missing or refused, "
            f"from {numbers.listing(missing)}. A missing update still counts towards ε."
        )
    return found


def _named(members: list[Finding]) -> str:
    attacks = ", ".join(dict.fromkeys(finding.attack for finding in members))
    observers = ", ".join(dict.fromkeys(finding.observer for finding in members))
    return f"{attacks} ({observers})"
