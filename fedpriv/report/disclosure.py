"""Statistical disclosure control: the copy of a summary from which every report is made.

Scores have no noise. With a group's size they give how many of its people are in each class, and
an attack's figures give the same. So a group is hidden if it is small or nearly all of one class
(primary suppression), and further groups with it until what the total leaves for all of them
together is neither (secondary suppression).
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fedpriv.core.files import Json
from fedpriv.core.stored import truth
from fedpriv.core.stored.run import SavedRun
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.names import renamed
from fedpriv.runs.measures.dispatch import contradicts
from fedpriv.runs.sweeps.sweep import Sweep

HIDDEN_TITLE = "What is hidden, and why"
FEWEST_PEOPLE = 20
FEWEST_ON_A_SIDE = 5  # people in the commonest class, and people outside it
SMALLEST_SIDE = 0.1  # the same as a share of the group

_MOST_NAMED = 30
_ON_MADE_UP_RECORDS = ("canary",)


@dataclass(frozen=True)
class Hidden:
    total: bool = False  # the scores of all regions together
    regions: Sequence[str] = ()  # whose scores are hidden
    attacks: Sequence[str] = ()  # of which all figures are hidden, for some observer
    attack_regions: Mapping[str, Collection[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Cell:
    """A group's test rows, counted in people as if each had the most rows allowed."""

    people: float
    in_majority: float  # of those, in the whole table's commonest class

    @staticmethod
    def merged(cells: Collection["Cell"]) -> "Cell":
        return Cell(sum(each.people for each in cells), sum(each.in_majority for each in cells))

    @property
    def sides(self) -> tuple[float, float]:
        return self.in_majority, self.people - self.in_majority

    def discloses(self, whole: "Cell") -> bool:
        """Where a class is rare in the whole table, its being as rare here tells nothing new."""
        if round(self.people, 6) < FEWEST_PEOPLE or round(min(self.sides), 6) < FEWEST_ON_A_SIDE:
            return True
        return any(
            round(own / self.people, 9) <= min(SMALLEST_SIDE, overall / whole.people / 2)
            for own, overall in zip(self.sides, whole.sides, strict=True)
        )


def to_hide(cells: Mapping[str, Cell], already: Collection[str] = ()) -> list[str]:
    """The names of the cells to hide, in their own order. All of them if their total discloses."""
    whole = Cell.merged(cells.values())
    hidden = {
        name: each for name, each in cells.items() if name in already or each.discloses(whole)
    }
    # The nearest in size first: it costs a small group little, and a large one does not stand out.
    largest = max((each.people for each in hidden.values()), default=0)
    for name in sorted(cells, key=lambda name: abs(cells[name].people - largest)):
        if not hidden or not Cell.merged(hidden.values()).discloses(whole):
            break
        hidden[name] = cells[name]
    return [name for name in cells if name in hidden]


def hidden_in(summary: Json) -> Hidden:
    """What `shareable` took out of this summary."""
    found: Hidden = summary.get("hidden", Hidden())
    return found


def shareable(run: SavedRun, summary: Json) -> Json:
    """A copy without the figures that could show people's answers, and with names fit to show."""
    per_person = run.recipe.regions[0].rows_per_person
    sizes = _test_rows(run, summary)
    summary = renamed(summary)
    utility = summary.get("utility") or {}
    scores = utility.get("regions", {})
    cells = {
        name: Cell(rows / per_person, round(rows * each["majority_accuracy"]) / per_person)
        for (name, each), rows in zip(scores.items(), sizes, strict=True)
    }
    whole = Cell.merged(cells.values()) if cells else _reported_exactly(run, utility)
    total = whole is not None and whole.discloses(whole)
    tiny = whole is not None and whole.people < FEWEST_PEOPLE
    regions = to_hide(cells)
    if total:
        summary["utility"] = {"accuracy": None}
        summary.pop("baselines", None)
    elif regions:
        summary["utility"] = _without(utility, regions)
        if summary.get("baselines"):
            summary["baselines"] = _without(summary["baselines"], regions)
    attacks: list[str] = []
    attack_regions: dict[str, set[str]] = {}

    def screened(attack: str, result: Json) -> Json:
        if result.get("skipped") or attack in _ON_MADE_UP_RECORDS:
            return result
        few = result.get("members", float("inf")) / per_person < FEWEST_PEOPLE
        # The gap attack's false alarms are the model's accuracy on the test rows that it scored,
        # so one that leaves out a hidden region gives that region's by subtraction.
        tells = total or not set(regions) <= set(result.get("regions", {}))
        if few or tiny or (attack == "gap" and tells):
            attacks.append(attack)
            return _withheld(result)
        scored = {
            name: _scored_part(cells.get(name), each["members"] / per_person)
            for name, each in result.get("regions", {}).items()
        }
        gone = to_hide(scored, regions)
        attack_regions.setdefault(attack, set()).update(gone)
        return _without(result, gone)

    for attack, result in summary["attacks"].items():
        observers = {key: screened(attack, one) for key, one in result.get("observers", {}).items()}
        own = screened(attack, result)
        summary["attacks"][attack] = own | {"observers": observers} if observers else own
    return summary | {"hidden": Hidden(total, regions, [*dict.fromkeys(attacks)], attack_regions)}


def shareable_sweep(sweep: Sweep) -> Sweep:
    jobs = (
        replace(job, summary=shareable(job.run, job.summary)) if job.run and job.summary else job
        for job in sweep.jobs
    )
    return replace(sweep, jobs=tuple(jobs))


def explain(*summaries: Json, briefly: bool = False) -> list[str]:
    """What is hidden in these runs, and the rules. Which rule hid a group would tell too much."""
    found = [hidden_in(summary) for summary in summaries]
    regions = list(dict.fromkeys(name for each in found for name in each.regions))
    attacked = {name for each in found for names in each.attack_regions.values() for name in names}
    attacks = list(dict.fromkeys(name for each in found for name in each.attacks))
    within = ", in at least one run" if len(found) > 1 else ""
    notes = []
    if any(each.total for each in found):
        notes.append(f"All scores, and what is drawn or computed from them{within}.")
    elif regions:
        named = "" if briefly or len(regions) > _MOST_NAMED else f": {numbers.listing(regions)}"
        count = numbers.several(len(regions), "region")
        notes.append(f"The scores, baselines and attack results of {count}{within}{named}.")
    if more := len(attacked - set(regions)):
        notes.append(f"The attack results of {numbers.several(more, 'other region')}{within}.")
    if attacks:
        notes.append(f"All figures of {numbers.listing(attacks)}{within}.")
    why = (
        "Scores have no noise, so they could show people's answers. A group is hidden if fewer "
        f"than {FEWEST_PEOPLE} of its people were scored, if nearly all or hardly any of them are "
        "in the commonest class, or so that a hidden group cannot be worked out from the total."
    )
    where = "A run's summary.json has every figure. Keep it, and results/, as private as the data."
    return [*notes, why, where] if notes else []


def _test_rows(run: SavedRun, summary: Json) -> list[int]:
    """Of each region that has scores. An unknown number counts as none, and so is hidden."""

    def count(name: str) -> int:
        if (rows := summary["dataset"]["regions"][name]["test"]) is not None:
            return int(rows)
        # A region's own copy of a deployment.
        return len(truth.load_region(run, name).test) if name in truth.known_regions(run) else 0

    return [count(name) for name in (summary.get("utility") or {}).get("regions", {})]


def _reported_exactly(run: SavedRun, utility: Json) -> Cell | None:
    """The test rows behind a deployment's scores, if no noise was added to its counts.

    The coordinator is not told how many they are, so they are estimated from the training rows.
    """
    if utility.get("noise_margin") != 0:
        return None
    plans, share = map(run.recipe.plan, utility["scored_by"]), run.settings.dataset.test_share
    people = sum(plan.rows / plan.rows_per_person for plan in plans) * share / (1 - share)
    return Cell(people, people * utility["majority_accuracy"])


def _scored_part(cell: Cell | None, people: float) -> Cell:
    """An attack may score only some of a region's test rows, drawn at random."""
    return Cell(people, people * cell.in_majority / cell.people if cell and cell.people else 0)


def _without(section: Json, names: Collection[str]) -> Json:
    shown = {name: each for name, each in section.get("regions", {}).items() if name not in names}
    return section | {"regions": shown}


def _withheld(result: Json) -> Json:
    """An attack's result without figures. It still says whether it found a leak, or a fault."""
    if "auc_interval" in result:
        leak = result["auc_interval"][0] > 0.5
    else:
        leak = result.get("leak", (result.get("advantage_interval") or [0])[0] > 0)
    return {
        "observer": result["observer"],
        "skipped": "Its figures are hidden.",
        "hidden": True,
        "leak": bool(leak),
        "refuted": contradicts(result),
    }
