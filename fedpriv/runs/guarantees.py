"""What is proven about a saved run, and what that proof leaves out."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from dp_accounting import ComposedDpEvent, DpEvent, NonPrivateDpEvent
from scipy.special import ndtri

from fedpriv.core.schema_cost import SchemaCost
from fedpriv.datasets.sizes import has_public_names
from fedpriv.privacy.accounting import guarantee, loss_distribution, step_counts, track_regions
from fedpriv.privacy.calibration import below_target
from fedpriv.privacy.mechanisms import DpSgd, mechanism_for
from fedpriv.privacy.terms import after
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.queries.counts import CountsQuery
from fedpriv.queries.query import Part
from fedpriv.runs.results import Privacy, RegionPrivacy
from fedpriv.store.run import SavedRun

_VOIDING = ("seeded_noise", "inferred_schema")
_NO_NOISE = (
    "The model was trained without noise, so no ε holds for it, and it can give away the rows "
    "that it was trained on. Train with mechanism.epsilon=1 for a model that you release."
)


def gaussian_within_training(run: SavedRun) -> float:
    """Return the noise of a Gaussian count that shows no more than any region's training does.

    The curves are matched at ε = 0. Beyond that, sampling gives the training the heavier tail.
    """
    log = run.log()
    events = log.events(log.released(), preliminaries=False).values()
    advantages = [loss_distribution(step_counts(event)).get_delta(0.0) for event in events]
    if (least := min(advantages)) >= 1:
        return 0.0
    shift = 2 * float(ndtri((1 + min(max(least, 1e-9), 0.999)) / 2))
    return run.recipe.regions[0].rows_per_person / shift


def region_events(
    run: SavedRun, part: Part = "train", aggregated: bool = True
) -> dict[str, DpEvent]:
    """Return all that each region may have released about one part of its rows.

    Unless `aggregated`, each of its answers counts as seen by itself.
    """
    log = run.log()
    names = run.manifest.names if part == "train" else list(log.released(part))
    if is_exploratory(run):
        return dict.fromkeys(names, NonPrivateDpEvent())
    return log.events(names, part, aggregated)


def is_exploratory(run: SavedRun) -> bool:
    """Whether its schema was read off the rows, so that no ε holds.

    A run of an earlier release stated one all the same, and keeps it with its caveat.
    """
    return run.manifest.table_schema.inferred and not run.manifest.uncharged_facts


def privacy(run: SavedRun) -> Privacy:
    """Return each region's ε, the worst of them, and what they do not cover."""
    delta, released = run.settings.mechanism.delta, run.log().released()
    events, scored = region_events(run), region_events(run, "test")
    # A study on one machine trusts its curator with all rows, so its ε rests on no masks.
    is_curated = run.manifest.origin == "simulation" and run.in_a_study
    regions, shared = {}, run.settings.mechanism.name == "distributed" and not is_curated
    bare = [region_events(run, part, False) for part in ("train", "test")] if shared else []
    for plan in track_regions(run.recipe.regions, "Accounting"):
        mechanism, asked = mechanism_for(plan), released.get(plan.name, Counter())
        counts = Counter({query: n for query, n in asked.items() if isinstance(query, CountsQuery)})
        sampled, rounds, counted = isinstance(mechanism, DpSgd), asked.total(), counts.total()
        # A person is either trained on or held out, so the larger of the two figures holds.
        parts = [
            guarantee(each[plan.name], delta) for each in (events, scored) if plan.name in each
        ]
        regions[plan.name] = RegionPrivacy(
            **vars(max(parts, key=lambda part: math.inf if part.epsilon is None else part.epsilon)),
            noise_multiplier=plan.noise_multiplier,
            clip_norm=plan.clip_norm,
            # What was accounted: a noisy step for DP-SGD, and otherwise a whole round.
            sample_rate=mechanism.sample_rate if isinstance(mechanism, DpSgd) else 1.0,
            steps=(rounds - counted) * (mechanism.steps if sampled else 1),
            rounds=rounds,
        )
        more: dict[str, object] = {}
        if counted:
            more |= {"counting_rounds": counted}
            more |= {"counting_noise_multiplier": next(iter(counts)).plan.noise_multiplier}
        if shared:
            alone = [guarantee(each[plan.name], delta) for each in bare if plan.name in each]
            more["epsilon_without_aggregation"] = worst([each.epsilon for each in alone])
        if plan.name in scored:
            more["epsilon_scoring"] = parts[-1].epsilon
        regions[plan.name] = regions[plan.name].replace(**more)
    epsilon, found = worst([region.epsilon for region in regions.values()]), caveats(run)
    # Missed rounds leave ε below its target too, but for another reason.
    answers = sum(region.rounds for region in regions.values())
    if answers >= sum(map(len, run.recipe.schedule)) and (
        notice := below_target(epsilon, run.settings.mechanism.epsilon)
    ):
        found["below_target"] = notice
    result = Privacy(
        mechanism=run.settings.mechanism.name,
        delta=delta,
        epsilon=epsilon,
        unit=_unit(run),
        neighbours="added or removed",
        caveats=found,
        regions=regions,
    )
    if not shared:
        return result
    bare_worst = worst([region.epsilon_without_aggregation for region in regions.values()])
    colluders = run.recipe.regions[0].colluders
    return result.replace(colluders=colluders, epsilon_without_aggregation=bare_worst)


def _unit(run: SavedRun) -> str:
    if (rows := run.recipe.regions[0].rows_per_person) > 1:
        return f"one person, up to {rows} records"
    named = run.manifest.table_schema.person and not run.manifest.uncharged_facts
    return "one person, with one record" if named else "one record"


def worst(epsilons: Sequence[float | None]) -> float | None:
    """A person is in one region, so the regions' budgets never add up."""
    known = [epsilon for epsilon in epsilons if epsilon is not None]
    return max(known) if len(known) == len(epsilons) else None


def caveats(run: SavedRun) -> dict[str, str]:
    found, schema = {}, run.manifest.table_schema
    if is_exploratory(run):
        found["inferred_schema"] = (
            "The schema was read off the rows, so no ε holds for this run, whatever its noise. "
            "Leave the schema out to have one drafted privately, or declare one with "
            "`inferred: false`."
        )
    elif schema.inferred:
        found["inferred_schema"] = (
            "The schema was inferred from the data, and ε does not cover it. "
            "Draft one with `fedpriv inspect FILE --schema OUT`, and declare it public."
        )
    if run.manifest.origin == "simulation" and not run.settings.dataset.test_share:
        found["no_test_rows"] = (
            "dataset.test_share is 0, so every row was trained on. Scores, baselines and attacks "
            "on membership cannot be measured, and the probabilities are not calibrated."
        )
    if not run.settings.mechanism.adds_noise:
        return found
    if any(cost.is_seeded for cost in run.log().drafts):
        found["seeded_noise"] = (
            "The schema was drafted with seeded noise: whoever knows the seed can remove it. "
            "Draft it again, without randomness=seeded, for a model that you release."
        )
    if run.settings.randomness == "seeded":
        found["seeded_noise"] = (
            "The noise and the split are seeded, for simulation: whoever knows the seed can "
            "remove the noise. "
            "Use randomness=secure for a model that you release."
        )
    if (cost := schema.cost) and cost not in run.recipe.charged:
        found["drafted_schema"] = (
            f"ε includes the {cost.epsilon:g} that drafting the schema spent, "
            "on top of what mechanism.epsilon allows the training."
        )
    if has_exact_sizes(run):
        found["public_sizes"] = "The number of rows in each region is treated as public."
    if run.manifest.origin == "simulation" and run.in_a_study:
        if run.results().keys() - {"utility"}:
            found["measurements"] = (
                "Attack results and baselines come from the records without noise. "
                "ε does not cover them, and the study's release leaves them out."
            )
    elif run.manifest.origin == "simulation":
        found["measurements"] = (
            "Scores, attack results and the data's fingerprint come from the records without "
            "noise. "
            "ε covers the updates and the models, not these figures."
        )
    largest = max(plan.rows for plan in run.recipe.regions)
    if run.settings.mechanism.delta * largest >= 1:
        found["large_delta"] = (
            f"δ is not below one in {largest:,}, the size of the largest region. "
            "Such a δ would allow some records to be exposed outright: lower mechanism.delta."
        )
    return found


def has_exact_sizes(run: SavedRun) -> bool:
    """Whether it was planned on true sizes: a public table, seeded noise, or an earlier format."""
    return bool(run.manifest.test_rows) or run.manifest.uncharged_facts


def composed_epsilon(
    runs: Sequence[SavedRun],
    delta: float,
    aggregated: bool = True,
    drafts: Sequence[SchemaCost] = (),
) -> float | None:
    """What releasing all of `runs`, trained on one table, spends together in the worst region."""
    events = composed_events(runs, delta, aggregated, drafts)
    return worst([guarantee(event, delta).epsilon for event in events])


def composed_events(
    runs: Sequence[SavedRun],
    delta: float,
    aggregated: bool = True,
    drafts: Sequence[SchemaCost] = (),
) -> list[DpEvent]:
    """Return all that `runs` release together, for each place in which a record can be.

    `drafts` were spent on the same table, whether or not a run used them.
    """
    if any(run.settings.randomness == "seeded" for run in runs):
        # The same seeded run twice is one release.
        runs = list({_identity(run): run for run in runs}.values())
    logs = [run.log() for run in runs]
    events = [
        log.events(run.manifest.names, aggregated=aggregated, preliminaries=False)
        for run, log in zip(runs, logs, strict=True)
    ]
    names = sorted({name for each in events for name in each})
    if _regions_are_fixed(runs):
        totals = [[each[name] for each in events if name in each] for name in names]
    else:
        # Simulated regions differ between runs, so a record may meet each run's worst one.
        totals = [[event for each in events for event in _possibly_worst(each, delta)]]
    if any(map(is_exploratory, runs)):
        return [NonPrivateDpEvent() for _ in totals]
    spent = [*(draft for log in logs for draft in log.drafts), *drafts]
    return [after(spent, ComposedDpEvent(total)) for total in totals]


def _identity(run: SavedRun) -> object:
    if run.settings.randomness != "seeded":
        return run.manifest.id
    return run.settings.seed, run.manifest.stream_salt, run.recipe


def _regions_are_fixed(runs: Sequence[SavedRun]) -> bool:
    if len({tuple(run.recipe.names) for run in runs}) > 1:
        return False
    if len({(run.settings.seed, run.settings.dataset) for run in runs}) == 1:
        return len({(run.manifest.table_schema, bool(run.manifest.test_rows)) for run in runs}) == 1
    schemas = [run.manifest.table_schema for run in runs]
    # The rows of a region too small to be named are dealt out by their encoded values.
    deals = not (all(map(has_exact_sizes, runs)) or all(map(has_public_names, schemas)))
    if deals and len(set(schemas)) > 1:
        return False
    columns = {schema.region for schema in schemas}
    # The seed picks the region of a person who has rows in several.
    return len(columns) == 1 and None not in columns and not any(s.person for s in schemas)


def _possibly_worst(events: dict[str, DpEvent], delta: float) -> list[DpEvent]:
    """The region whose trade-off curve lies above all others, or failing that all of them."""
    distinct = list(set(events.values()))
    rates = np.geomspace(delta / 100, 0.5, 200)
    curves = np.array([Tradeoff.of(event).max_tpr(rates) for event in distinct])
    top = int(curves.sum(axis=1).argmax())
    return [
        event
        for position, event in enumerate(distinct)
        if position == top or (curves[position] > curves[top] + 1e-12).any()
    ]


def marks(run: SavedRun) -> dict[str, str]:
    """Return those of the caveats, by name, that void ε. Every copy of the model carries them."""
    found = {name: text for name, text in caveats(run).items() if name in _VOIDING}
    if not all(plan.clip_norm and plan.noise_multiplier for plan in run.recipe.regions):
        found["no_noise"] = _NO_NOISE
    return found
