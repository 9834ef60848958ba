"""Statistical disclosure control: the copy of a summary from which every report is made.

Scores have no noise. With a group's size they give how many of its people are in each class, and
an attack's figures give the same. So a group is hidden if it is small or nearly all of one class
(primary suppression), and further groups with it until what the total leaves for all of them
together is neither (secondary suppression).
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, TypeVar

from fedpriv.attacks.audit.result import Audit
from fedpriv.attacks.membership.result import Membership
from fedpriv.attacks.results import Attribute, Inconsistency, Inversion, TrapReconstruction
from fedpriv.core.result import Result, Skipped
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.names import shown_names
from fedpriv.runs.estimates import with_sampling_error
from fedpriv.runs.results import AttackResult, GroupScores, Summary, Utility
from fedpriv.runs.sweeps.sweep import Sweep
from fedpriv.store import truth
from fedpriv.store.run import SavedRun

Item = TypeVar("Item")
Part = TypeVar("Part", bound=Result)

HIDDEN_TITLE = "What is hidden, and why"
FEWEST_PEOPLE = 20
FEWEST_ON_A_SIDE = 5  # people in the commonest class, and people outside it
SMALLEST_SIDE = 0.1  # the same as a fraction of the group

_MOST_NAMED = 30


@dataclass(frozen=True)
class Hidden:
    total: bool = False  # the scores of all regions together
    regions: tuple[str, ...] = ()  # whose scores are hidden
    attack_regions: dict[str, set[str]] = field(default_factory=dict)


class Withheld(Skipped):
    """An attack's result without figures. It still says whether it found a leak, or a fault."""

    ran: ClassVar[bool] = True
    skipped: str = "Its figures are hidden."
    leak: bool
    contradicts: bool

    @property
    def refuted(self) -> bool:
        return self.contradicts


class Shareable(Summary):
    hidden: Hidden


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
        """Whether the group is too small, or far more one-sided than the `whole` table is."""
        if round(self.people, 6) < FEWEST_PEOPLE or round(min(self.sides), 6) < FEWEST_ON_A_SIDE:
            return True
        return any(
            round(own / self.people, 9) <= min(SMALLEST_SIDE, overall / whole.people / 2)
            for own, overall in zip(self.sides, whole.sides, strict=True)
        )


def to_hide(cells: Mapping[str, Cell], already: Collection[str] = ()) -> list[str]:
    """Return the cells to hide, in their own order: all of them if their total discloses."""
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


def hidden_in(summary: Summary) -> Hidden:
    """Return which groups `shareable` took out of this summary."""
    return summary.hidden if isinstance(summary, Shareable) else Hidden()


def withheld(*summaries: Summary) -> list[str]:
    """Return the attacks of which all figures are hidden, for some observer."""
    found = (pair for summary in summaries for pair in summary.findings())
    return list(dict.fromkeys(attack for attack, one in found if isinstance(one, Withheld)))


def shareable(run: SavedRun, summary: Summary) -> Summary:
    """Return a copy without the figures that could show people's answers, and with fit names."""
    per_person = run.recipe.regions[0].rows_per_person
    utility = with_sampling_error(run, summary.utility)
    names = shown_names(summary.dataset.regions, "region")
    cells, continuous = {}, run.recipe.architecture.task == "regression"
    for name, scores in utility.regions.items():
        rows = _test_rows(run, summary, name)
        # A continuous target has no classes that a group could be nearly all of.
        in_majority = rows / 2 if continuous else round(rows * (scores.majority_accuracy or 0))
        cells[name] = Cell(rows / per_person, in_majority / per_person)
    whole = Cell.merged(cells.values()) if cells else _reported_exactly(run, utility)
    total = whole is not None and whole.discloses(whole)
    tiny = whole is not None and whole.people < FEWEST_PEOPLE
    regions = to_hide(cells)
    hidden = Hidden(total, tuple(names[name] for name in regions))

    def shown(found: Mapping[str, Item], gone: Collection[str] = ()) -> dict[str, Item]:
        return {names.get(name, name): each for name, each in found.items() if name not in gone}

    def screened(attack: str, one: AttackResult) -> AttackResult:
        if isinstance(one, Skipped | Audit | Inconsistency):  # these score no real record
            return one
        nothing = Withheld(observer=one.observer, leak=one.leak, contradicts=one.refuted)
        if not isinstance(one, Membership):
            return nothing if tiny else _with_shown_columns(one)
        # The gap attack's false alarms are the model's accuracy on the test rows that it scored,
        # so one that leaves out a hidden region gives that region's by subtraction.
        tells = attack == "gap" and (total or not set(regions) <= set(one.regions))
        if tiny or tells or one.members / per_person < FEWEST_PEOPLE:
            return nothing
        scored = {
            name: _scored_part(cells.get(name), each.members / per_person)
            for name, each in one.regions.items()
        }
        gone = to_hide(scored, regions)
        hidden.attack_regions.setdefault(attack, set()).update(names[name] for name in gone)
        return _with(one, regions=shown(one.regions, gone))

    utility, baselines = _with(utility, regions=shown(utility.regions, regions)), summary.baselines
    if whole is None or whole.people < len(utility.deciles) * FEWEST_PEOPLE:
        utility = _with(utility, deciles=())
    # Counts with noise need no hiding, only fit names.
    utility = _with(utility, groups=_shown_groups(utility, per_person, not utility.noise_margin))
    if baselines and (compared := baselines.by_metric):
        costs = {
            column: {g: each for g, each in _renamed(found).items() if groups[g].score}
            for (column, groups), name in zip(
                utility.groups.items(), summary.utility.groups, strict=True
            )
            if (found := compared.group_costs.get(name))
        }
        kept = {key: shown(getattr(compared, key), regions) for key in ("regions", "gains")}
        baselines = _with(baselines, by_metric=_with(compared, **kept, group_costs=costs))
    if total:
        utility, baselines = Utility.of_metrics({}, metric=utility.metric), None
    failures = {number: shown(each) for number, each in summary.training.failures.items()}
    copy = _with(
        summary,
        dataset=_with(summary.dataset, regions=shown(summary.dataset.regions)),
        training=_with(summary.training, failures=failures),
        privacy=_with(summary.privacy, regions=shown(summary.privacy.regions)),
        utility=utility,
        baselines=baselines and _with(baselines, regions=shown(baselines.regions, regions)),
        attacks={
            attack: {observer: screened(attack, one) for observer, one in results.items()}
            for attack, results in summary.attacks.items()
        },
    )
    return Shareable.model_construct(**dict(copy), hidden=hidden)


def shareable_sweep(sweep: Sweep) -> Sweep:
    jobs = (
        replace(job, summary=shareable(job.run, job.summary)) if job.run and job.summary else job
        for job in sweep.jobs
    )
    return replace(sweep, jobs=tuple(jobs))


def explain(*summaries: Summary, briefly: bool = False) -> list[str]:
    """Return what is hidden, and the rules. Which rule hid a group would tell too much."""
    found = [hidden_in(summary) for summary in summaries]
    regions = list(dict.fromkeys(name for each in found for name in each.regions))
    attacked = {name for each in found for names in each.attack_regions.values() for name in names}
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
    if attacks := withheld(*summaries):
        notes.append(f"All figures of {numbers.listing(attacks)}{within}.")
    why = (
        "Scores have no noise, so they could show people's answers. A group is hidden if fewer "
        f"than {FEWEST_PEOPLE} of its people were scored, if nearly all or hardly any of them are "
        "in the commonest class, or so that a hidden group cannot be worked out from the total."
    )
    where = "A run's summary.json has every figure. Keep it, and results/, as private as the data."
    return [*notes, why, where] if notes else []


def _renamed(found: Mapping[str, Item], noun: str = "group") -> dict[str, Item]:
    names = shown_names(found, noun)
    return {names[name]: each for name, each in found.items()}


def _shown_groups(
    utility: Utility, per_person: int, hide: bool
) -> dict[str, dict[str, GroupScores]]:
    """Hide a group's score as a region's is, and a rate that is of too few people."""

    def screened(own: GroupScores, gone: bool) -> GroupScores:
        sides = {"misses": own.positives or 0, "false_alarms": own.rows - (own.positives or 0)}
        few = [key for key, rows in sides.items() if rows < FEWEST_PEOPLE * per_person]
        return _with(own, **dict.fromkeys([*few, *["score"] * gone]))

    found = {}
    for column, groups in _renamed(utility.groups, "column").items():
        cells = {
            label: Cell(
                own.rows / per_person,
                (own.rows / 2 if own.positives is None else own.positives) / per_person,
            )
            for label, own in groups.items()
        }
        gone = to_hide(cells)
        found[column] = _renamed(
            {g: screened(e, g in gone) if hide else e for g, e in groups.items()}
        )
    return found


def _test_rows(run: SavedRun, summary: Summary, name: str) -> int:
    """Return a region's number of test rows. An unknown one counts as none, and so is hidden."""
    if (rows := summary.dataset.regions[name].test) is not None:
        return rows
    # A region's own copy of a deployment.
    return len(truth.load_region(run, name).test) if name in truth.known_regions(run) else 0


def _reported_exactly(run: SavedRun, utility: Utility) -> Cell | None:
    """Return the test rows behind a deployment's scores, if no noise was added to its counts.

    The coordinator is not told how many they are, so they are estimated from the training rows.
    """
    if utility.noise_margin != 0:
        return None
    plans, fraction = map(run.recipe.plan, utility.scored_by), run.settings.dataset.test_share
    people = sum(plan.rows / plan.rows_per_person for plan in plans) * fraction / (1 - fraction)
    return Cell(people, people * (0.5 if utility.rmse else utility.majority_accuracy or 0))


def _scored_part(cell: Cell | None, people: float) -> Cell:
    """Return the cell scaled down to the random sample of `people` that an attack scored."""
    return Cell(people, people * cell.in_majority / cell.people if cell and cell.people else 0)


def _with_shown_columns(one: Inversion | Attribute | TrapReconstruction) -> AttackResult:
    if isinstance(one, TrapReconstruction):
        if (read := one.hidden_column) is None:
            return one
        shown = shown_names([read.column], "column")[read.column]
        return _with(one, hidden_column=_with(read, column=shown))
    names = shown_names(one.columns, "column")
    one = _with(one, columns={names[name]: each for name, each in one.columns.items()})
    return _with(one, column=names[one.column]) if isinstance(one, Attribute) else one


def _with(part: Part, **changes: object) -> Part:
    """Return a changed copy. Unlike `replace`, it does not validate everything once more."""
    return part.model_copy(update=changes)
