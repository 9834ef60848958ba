"""The guarantee of a run that was chosen among a sweep's jobs. The choice tells of them all."""

from fedpriv.core.errors import FedprivError
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.runs.guarantees import composed_events
from fedpriv.runs.results import Privacy
from fedpriv.runs.sweeps.drafts import spent_on_drafts
from fedpriv.runs.sweeps.select import read_selection
from fedpriv.runs.sweeps.sweep import Sweep
from fedpriv.store.run import SavedRun

_AFRESH = "Choose the settings on public data, and train once with them."


def with_the_sweep(run: SavedRun, own: Privacy, sweep: Sweep) -> tuple[Privacy, Tradeoff]:
    """Return the guarantee of all private jobs together, or refuse a choice that none covers."""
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
