"""The figures of a release. None is read from the records, or from a result without noise."""

from dataclasses import dataclass
from typing import Any

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.schema import Schema
from fedpriv.models.explanation.result import Explanation
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.runs import export
from fedpriv.runs.bounds import pooled_tradeoff
from fedpriv.runs.draft_log import spent_on_drafts
from fedpriv.runs.estimates import noisy_utility, with_sampling_error
from fedpriv.runs.explain import explanation_of
from fedpriv.runs.guarantees import composed_events, has_exact_sizes, is_exploratory, privacy
from fedpriv.runs.lifecycle import finish
from fedpriv.runs.results import Ledgers, Privacy, SavedResults, Utility, stored_ledgers
from fedpriv.runs.scores import final_scores, restore_scores, stored_scores
from fedpriv.runs.sweeps.select import read_selection
from fedpriv.runs.sweeps.sweep import Sweep, SweepSpend, is_refuted_in_sweep
from fedpriv.store import truth
from fedpriv.store.older import require_counts
from fedpriv.store.run import SUMMARY, SWEEP, SavedRun

# How often an attacker would be right without the release.
BASELINES = (1e-6, 1e-4, 1e-3, 0.01, 0.1, 0.5)
_AFRESH = "Choose the settings on public data, and train once with them."


@dataclass(frozen=True)
class Guaranteed:
    """What every release says of its guarantee, be it of one run or of a study."""

    schema: Schema
    deployed: bool
    versions: dict[str, str]
    regions: int
    sampled: bool  # whether a fixed number of rows was drawn, as before format 3
    exact_sizes: bool  # whether the regions' true sizes were taken as public
    public_codebook: bool  # whether a file's value labels were
    privacy: Privacy
    # For each of the baselines, how often any attacker can be right with the release:
    # Kulynych et al., "Unifying Re-Identification, Attribute Inference, and Data Reconstruction
    # Risks in Differential Privacy".
    success: dict[float, float]
    ledgers: Ledgers | None


@dataclass(frozen=True)
class ReleaseFacts(Guaranteed):
    model: dict[str, Any]  # the arguments of the ONNX file
    kind: str
    trained_on: str  # the day
    rows: int  # trained on, to two digits
    rounds: int
    utility: Utility | None
    explanation: Explanation
    sweep: SweepSpend | None


def facts_of(run: SavedRun) -> ReleaseFacts:
    run.require_finished()
    require_counts(run)
    _require_guarantee(run)
    _require_ended(run)
    utility, model, recipe = _utility(run), export.contents(run), run.recipe
    guarantee, curve, folder = privacy(run), pooled_tradeoff(run), run.path.resolve().parent
    if sweep := Sweep.open(folder) if (folder / SWEEP).exists() else None:
        guarantee, curve = _with_the_sweep(run, guarantee, sweep)
    return ReleaseFacts(
        schema=run.manifest.table_schema,
        model=model,
        kind=recipe.architecture.kind,
        deployed=run.manifest.origin == "deployment",
        trained_on=run.manifest.created[:10],
        versions=run.manifest.versions,
        regions=len(recipe.regions),
        rows=int(float(f"{sum(plan.rows for plan in recipe.regions):.2g}")),
        rounds=recipe.rounds,
        sampled=bool(run.settings.dataset.rows) and run.manifest.uncharged_facts,
        exact_sizes=has_exact_sizes(run),
        public_codebook=run.settings.dataset.codebook == "public" or run.manifest.uncharged_facts,
        privacy=guarantee,
        success=dict(zip(BASELINES, curve.max_tpr(BASELINES).tolist(), strict=True)),
        utility=utility and with_sampling_error(run, utility),
        explanation=explanation_of(run),
        sweep=sweep.spend() if sweep else None,
        ledgers=stored_ledgers(run),
    )


def _require_ended(run: SavedRun) -> None:
    """The model's file is written after the scoring, and the summary after the attacks."""
    if run.manifest.origin != "simulation" or (run.path / SUMMARY).exists():
        return
    unaudited = "canary" in run.settings.attacks and "canary" not in run.results()
    if unaudited or not (run.path / "model.safetensors").exists():
        raise FedprivError(
            f"{run.path} was stopped after its last round, before it was scored and checked.",
            "Finish it with `fedpriv resume`.",
        )


def _require_guarantee(run: SavedRun) -> None:
    found, saved = privacy(run), SavedResults.of(run)
    findings = [saved.leakage, *(one for each in saved.attacks.values() for one in each.values())]
    faults = {
        ("it has no guarantee", "Train with noise, as with mechanism.epsilon=1."): (
            found.epsilon is None and not is_exploratory(run)
        ),
        ("its noise is seeded, and can be removed", "Train with randomness=secure."): (
            "seeded_noise" in found.caveats
        ),
        (
            "its schema was inferred from the rows",
            "Train with noise and without dataset.schema, so that one is drafted privately, or "
            "declare one with `inferred: false`.",
        ): "inferred_schema" in found.caveats,
        (
            "an audit refuted its guarantee",
            "Find the fault with `fedpriv report`, install fedpriv afresh, and train again.",
        ): any(each and each.refuted for each in findings) or is_refuted_in_sweep(run),
    }
    if pairs := [pair for pair, holds in faults.items() if holds]:
        causes, fixes = zip(*pairs, strict=True)
        raise FedprivError(f"{run.path} cannot be released: {'; '.join(causes)}.", " ".join(fixes))


def _utility(run: SavedRun) -> Utility | None:
    """Return scores from noisy counts. A run of format 1 has none, and is asked for them once."""
    simulated = run.manifest.origin == "simulation"
    restore_scores(run)
    if (
        not final_scores(run)
        and simulated
        and run.settings.dataset.test_share
        and len(truth.known_regions(run)) == len(run.recipe.names)
    ):
        finish(SavedRun(run.path, run.manifest.replace(scored=True)))
    if scores := stored_scores(run):
        return noisy_utility(run, scores)
    saved = None if simulated else SavedResults.of(run).utility
    return saved if saved and saved.noise_margin is not None and not saved.regions else None


def _with_the_sweep(run: SavedRun, own: Privacy, sweep: Sweep) -> tuple[Privacy, Tradeoff]:
    """Return the guarantee of all the sweep's private jobs: choosing one run tells of them all."""
    spend, selection = sweep.spend(), read_selection(sweep)
    if spend.epsilon is None or spend.delta is None:
        raise FedprivError(
            f"{run.path} is a job of a sweep whose total ε is unknown, as a job cannot be read.",
            "Restore that job's folder from a copy.",
        )
    if spend.adaptive:
        raise FedprivError(
            f"{run.path} cannot be released: a sweeper chose it in a way that no ε covers.",
            f"Give all trials one mechanism.epsilon. Or: {_AFRESH}",
        )
    if selection and selection.run == run.manifest.id and not selection.covered:
        raise FedprivError(
            f"{run.path} cannot be released: `fedpriv select` chose it by figures without noise.",
            f"Select again by a proven limit, such as --epsilon. Or: {_AFRESH}",
        )
    table = run.settings.dataset.name
    runs = [job.run for job in sweep.jobs if job.run and job.is_private]
    runs = [each for each in runs if each.settings.dataset.name == table]
    events = composed_events(runs, spend.delta, drafts=spent_on_drafts(sweep.path))
    curve = Tradeoff.worst(events, spend.delta)
    alone = spend.epsilon_without_aggregation
    total = own.replace(epsilon=spend.epsilon, delta=spend.delta)
    return total.replace(epsilon_without_aggregation=alone) if own.colluders else total, curve
