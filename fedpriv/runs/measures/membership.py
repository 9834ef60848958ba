"""Run the membership attacks on a saved run, and score them against its ground truth."""

import hashlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np

import fedpriv.attacks
import fedpriv.models
import fedpriv.privacy
import fedpriv.strategies
from fedpriv.attacks import CannotAttack
from fedpriv.attacks.membership import score as scoring
from fedpriv.attacks.membership.interface import Attacker, Guesses, Remember
from fedpriv.attacks.membership.score import auc_figures
from fedpriv.core import files, kernels
from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json, Tensors, digest
from fedpriv.core.progress import notify
from fedpriv.core.recipe import Recipe
from fedpriv.core.settings.attacks import MembershipSettings
from fedpriv.core.settings.run import Resources, Settings
from fedpriv.core.stored import truth
from fedpriv.core.stored.manifest import installed_versions
from fedpriv.core.stored.observers import observe
from fedpriv.core.stored.run import SavedRun
from fedpriv.core.view import View
from fedpriv.datasets.schema import Schema
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.runs.bounds import Bounds, proven_bounds
from fedpriv.runs.measures.known_leak import leaky_federation, seen_like
from fedpriv.runs.measures.trial import Trial, draw_trial


def check(names: Sequence[str], settings: Settings, recipe: Recipe, schema: Schema) -> None:
    """Every table can be attacked. An observer who cannot attack is reported as not tested."""


def measure(names: Sequence[str], settings: Settings, run: SavedRun) -> Iterator[tuple[str, Json]]:
    regions, membership = truth.load_regions(run), settings.membership
    known = [region.name for region in regions]
    bounds = proven_bounds(run, known)
    # The region that attacks is the first one whose records are not at hand, or else the first.
    insider = min(run.recipe.names, key=lambda name: name in known)
    for name in names:
        module = importlib.import_module(f"fedpriv.attacks.membership.{name}")
        trial = draw_trial(
            regions, run.recipe.names, membership.known_share, settings.seed, name == "shadow"
        )
        wanted = [each for each in membership.observers or () if each in module.OBSERVERS]
        results = {
            observer: _result(
                name, module, observe(run, observer, insider), trial, settings, run, bounds
            )
            for observer in wanted or module.USUAL
        }
        first = min(results.values(), key=lambda result: "skipped" in result)
        yield name, {**first, "observers": results} if len(results) > 1 else first


def _result(
    name: str,
    module: ModuleType,
    view: View,
    trial: Trial,
    settings: Settings,
    run: SavedRun,
    bounds: Bounds,
) -> Json:
    # A copy without the other settings, for those hold the seed.
    resources = Resources(**settings.model_dump(include=set(Resources.model_fields)))
    membership = settings.membership
    attacker = Attacker(
        trial.candidates, trial.population, membership, resources, shadow_cache(run)
    )
    try:
        if not scored_rows(view, trial).any():
            raise CannotAttack("There are no held-out records to score this observer on.")
        guesses = module.attack(view, attacker)
    except CannotAttack as reason:
        return {"observer": view.observer, "skipped": str(reason)}
    if membership.list_exposed:
        _list_exposed(run, f"{name}-{view.observer}", view, trial, guesses, membership.list_exposed)
    result = describe(view, trial, guesses, bounds)
    result["controls"]["known_leak"] = _known_leak(module, view, membership)
    return {
        "observer": view.observer,
        "knowledge": _knowledge(view, membership.known_share),
        "known_share": membership.known_share,
        **result,
    }


def _known_leak(module: ModuleType, real: View, settings: MembershipSettings) -> Json:
    leaky, regions = leaky_federation()
    view, trial = seen_like(leaky, real), draw_trial(regions, leaky.recipe.names, 1.0, 0)
    small = settings.replace(known_share=1.0, shadows=4, effort=1.0)
    guesses = module.attack(view, Attacker(trial.candidates, trial.population, small, Resources()))
    rows = scored_rows(view, trial)
    figures = auc_figures(guesses.scores[rows], trial.member[rows])
    return {**figures, "found": figures["auc_interval"][0] > 0.5}


def _list_exposed(
    run: SavedRun, label: str, view: View, trial: Trial, guesses: Guesses, count: int
) -> None:
    """The members that stand out most from non-members. The list is for the data's owner alone."""
    names, region = view.recipe.names, trial.candidates.region
    attacked = region != (names.index(view.region) if view.region is not None else -1)
    members = np.flatnonzero(trial.member & attacked)
    others = np.sort(guesses.scores[~trial.member & attacked])
    top = members[np.argsort(-guesses.scores[members], kind="stable")[:count]]
    above = len(others) - np.searchsorted(others, guesses.scores[top])
    files.write_csv(
        truth.private_folder(run) / f"exposed-{label}.csv",
        ["row", "region", "score", "false_positive_rate"],
        [
            (int(trial.source[i]) + 1, names[region[i]], float(guesses.scores[i]), n / len(others))
            for i, n in zip(top, above.tolist(), strict=True)
        ],
        private=True,
    )


def _knowledge(view: View, known_share: float) -> str:
    if view.observer == "model":
        sees = "the final model"
    elif view.region is not None:
        sees = f"every global model, as region {view.region} does"
    elif any(seen.updates for seen in view.rounds):
        sees = "each region's update in every round"
    else:
        sees = "the sum of the updates in every round"
    return (
        f"The attacker sees {sees}, and holds a list with {100 * known_share:g}% of each region's "
        "records, members and non-members mixed, with all their values."
    )


def scored_rows(view: View, trial: Trial) -> Bools:
    """A region that attacks is not scored on its own records."""
    own = view.recipe.names.index(view.region) if view.region is not None else -1
    return np.asarray(trial.scored & (trial.candidates.region != own))


def settled_scores(guesses: Guesses, twins: Ints) -> Doubles:
    """Give identical records one score. Nothing but rounding or chance could separate them."""
    scores = np.nan_to_num(guesses.scores, posinf=1e30, neginf=-1e30)
    return np.asarray((np.bincount(twins, scores) / np.bincount(twins))[twins])


def describe(view: View, trial: Trial, guesses: Guesses, bounds: Bounds) -> Json:
    twins, rows = trial.candidates.twins(), scored_rows(view, trial)
    scores, member = settled_scores(guesses, twins)[rows], trial.member[rows]
    region, label = trial.candidates.region[rows], trial.candidates.y[rows]
    called = scores > (np.median(scores) if guesses.threshold is None else guesses.threshold)
    per_person = view.recipe.regions[0].rows_per_person

    def within(part: Bools) -> Json:
        return scoring.figures(scores[part], called[part], member[part], per_person)

    names, classes = view.recipe.names, view.table_schema.classes
    shuffled = seeded_generator("shuffled membership").permutation(member)
    # The best that scores can do when identical records must share one.
    ideal = (np.bincount(twins, trial.member) / np.bincount(twins))[twins][rows]
    return {
        **scoring.figures(scores, called, member, per_person),
        "bound": bounds.pooled,
        "roc": scoring.roc_points(scores, member),
        "ties": {
            "tied_share": scoring.tied_share(scores, member),
            "identical_share": float((np.bincount(twins)[twins][rows] > 1).mean()),
            "auc_ceiling": scoring.auc_figures(ideal, member)["auc"],
        },
        "controls": {"shuffled": scoring.auc_figures(scores, shuffled, per_person)},
        **guesses.details,
        "regions": {
            names[index]: {**within(region == index), "bound": bounds.regions[names[index]]}
            for index in np.unique(region)
        },
        "classes": {
            classes[index]: within(label == index)
            for index in np.intersect1d(label[member], label[~member])
        },
    }


def shadow_cache(run: SavedRun) -> Remember:
    """An attack's key covers data and settings; this adds the code, and the run's own stamp."""

    def remember(key: str, compute: Callable[[], Tensors]) -> Tensors:
        folder = truth.private_folder(run).name
        name = f"{folder}/shadows/{digest([key, code_version()])[:32]}.safetensors"
        if (run.path / name).exists():
            try:
                return run.read_tensors(name)[0]
            except FedprivError as error:
                notify(f"{error.cause} Training these shadows again.")
        tensors = compute()
        run.write_tensors(name, tensors, {})
        return tensors

    return remember


@cache
def code_version() -> str:
    """Changes with any source file or library that shadows are trained by."""
    packages = (fedpriv.attacks, fedpriv.strategies, fedpriv.models, fedpriv.privacy, kernels)
    found = [file for each in packages for file in sorted(Path(each.__path__[0]).rglob("*"))]
    sources = [file for file in found if file.suffix in (".py", ".c", ".h")]
    contents = [hashlib.sha256(file.read_bytes()).hexdigest() for file in sources]
    return digest([contents, kernels.available, installed_versions()])
