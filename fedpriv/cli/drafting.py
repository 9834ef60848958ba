"""`fedpriv inspect --schema`: a draft from the rows, under a budget, or from other drafts."""

import math
import secrets
from collections.abc import Sequence
from pathlib import Path

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import write_atomically
from fedpriv.core.progress import notify
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.drafting.draft import Draft, draft_schema
from fedpriv.datasets.schema_file import read_schema, schema_text
from fedpriv.datasets.table import Table


def write_draft(table: Table, settings: DatasetSettings, path: Path) -> None:
    _write(draft_schema(table, settings, to_edit=True), path)
    notify(f"Drafted {path}. ε does not cover it until you edit it and declare it public.")


def write_private_draft(
    file: str, settings: DatasetSettings, path: Path, epsilon: float, delta: float
) -> None:
    if not (0 < epsilon < math.inf and 1e-12 <= delta < 1e-2):
        raise FedprivError(
            "--epsilon must be above 0, and --delta from 1e-12 to under 0.01.", "Try --epsilon 0.1."
        )
    from fedpriv.datasets.drafting.private import draft_privately, target_only
    from fedpriv.datasets.formats.files import read_table
    from fedpriv.privacy.selection import Selector

    table = read_table(file, settings, schema=target_only(settings), strict=True)
    selector = Selector(epsilon, delta, settings.rows_per_person or 1, 2 * len(table.columns))
    try:
        draft = draft_privately(table, settings, selector)
    except FedprivError as error:
        spent = f" This attempt has used ε = {epsilon:g}, which no schema records."
        raise FedprivError(error.cause, error.fix + spent * selector.was_asked) from error
    for notice in (*table.notices, *draft.notices):
        notify(notice)
    if not selector.was_asked:
        _write(draft, path)
        return notify(f"Drafted {path} from the file's codebook alone, which costs nothing.")
    person = draft.schema.person.column if draft.schema.person else None
    cost = {"epsilon": epsilon, "delta": delta, "draft": secrets.token_hex(8), "person": person}
    _write(Draft(draft.schema.replace(cost=cost), draft.reasons, ()), path)
    return notify(
        f"Drafted {path} at ε = {epsilon:g} and δ = {delta:g}, which every run on it counts. "
        "Keep it: drafting again spends that again."
    )


def write_merged(drafts: Sequence[str], path: Path) -> None:
    from fedpriv.datasets.drafting.merge import merged

    _write(draft := merged([read_schema(each) for each in drafts]), path)
    notify(f"Merged {len(drafts)} drafts into {path}.")
    if cost := draft.schema.cost:
        notify(f"It costs ε = {cost.epsilon:g}, provided that nobody's rows are in two drafts.")


def _write(draft: Draft, path: Path) -> None:
    text = schema_text(draft.schema, draft.reasons)
    write_atomically(path, text.encode(), private=draft.schema.inferred)
