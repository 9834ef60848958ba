"""`fedpriv inspect --schema`: a draft from the rows, under a budget, or from other drafts."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import write_atomically
from fedpriv.core.progress import notify
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.drafting.draft import Draft, draft_schema, merged
from fedpriv.datasets.schema_file import read_schema, schema_text
from fedpriv.datasets.table import Table
from fedpriv.datasets.unit import undecided_identifiers


def write_draft(table: Table, settings: DatasetSettings, path: Path) -> None:
    draft = draft_schema(table, settings, to_edit=True)
    # To drop an identifier is to say that it tells nobody apart, which only the user can.
    undecided = undecided_identifiers(table, settings)
    dropped = [name for name in draft.schema.dropped if name not in undecided]
    _write(replace(draft, schema=draft.schema.replace(dropped=dropped)), path)
    notify(f"Drafted {path}. A run on it states no ε until you edit it and declare it public.")
    for name in undecided:
        notify(f"Name {name} there: under `person` if it tells people apart, or else in `dropped`.")


def write_private_draft(
    file: str, settings: DatasetSettings, path: Path, epsilon: float, delta: float
) -> None:
    if not (0 < epsilon < math.inf and 1e-12 <= delta < 1e-2):
        raise FedprivError(
            "--epsilon must be above 0, and --delta from 1e-12 to under 0.01.", "Try --epsilon 0.1."
        )
    from fedpriv.datasets.division import require_fitting
    from fedpriv.datasets.drafting.private import draft_privately, undrafted
    from fedpriv.datasets.formats.files import read_table
    from fedpriv.privacy.randomness import SecureStream
    from fedpriv.privacy.selection import THRESHOLD_FRACTION, Selector, gaussian_cost, mu_of
    from fedpriv.runs.draft_log import DraftLog

    table = read_table(file, settings, schema=undrafted(settings.target), strict=True)
    require_fitting(settings, None, bool(settings.region or table.files))
    log, mu = DraftLog.of(file, settings.person), mu_of(epsilon, (1 - THRESHOLD_FRACTION) * delta)
    log.require_writable()
    selector = Selector(mu, THRESHOLD_FRACTION * delta, SecureStream())
    name = f"schema-{secrets.token_hex(8)}"
    try:
        draft = draft_privately(table, settings, selector)
    except FedprivError as error:
        if not selector.spent_mu:
            raise
        spent = gaussian_cost(selector.spent_mu, delta * (1 - selector.left), name, settings.person)
        log.add_unclaimed([spent])
        counted = f"The attempt spent ε = {spent.epsilon:.2g}, which the next draft of it counts."
        raise FedprivError(f"{error.cause} {counted}", error.fix) from error
    for notice in (*table.notices, *draft.notices):
        notify(notice)
    if not selector.spent_mu:
        _write(draft, path)
        return notify(f"Drafted {path} from the file's codebook alone, which costs nothing.")
    cost = log.add_written(own := gaussian_cost(mu, delta, name, settings.person))
    _write(Draft(draft.schema.with_cost(cost), draft.reasons, ()), path)
    earlier = " With the earlier drafts of this file, that is" * (cost != own)
    return notify(
        f"Drafted {path}.{earlier or ' That cost'} ε = {cost.epsilon:.3g} at δ = {cost.delta:.3g}, "
        "which every run on it counts. Keep it: drafting again spends more."
    )


def write_merged(drafts: Sequence[str], path: Path) -> None:
    _write(draft := merged([read_schema(each) for each in drafts]), path)
    notify(f"Merged {len(drafts)} drafts into {path}.")
    if cost := draft.schema.cost:
        notify(f"It costs ε = {cost.epsilon:g}, provided that nobody's rows are in two drafts.")


def _write(draft: Draft, path: Path) -> None:
    text = schema_text(draft.schema, draft.reasons)
    write_atomically(path, text.encode(), private=draft.schema.inferred)
