"""The regions of a study on one machine. Undeclared names and sizes are released with noise.

That happens at the first question that needs them, which pays for it out of its own ε. If it left
rows without a named region, a much larger question releases them again.
"""

import math
import secrets

import numpy as np

from fedpriv.core import files
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.base import Frozen
from fedpriv.datasets.records import Records
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.sizes import Sizes, declared_sizes, has_private_names, release_sizes
from fedpriv.privacy.randomness import SecureStream
from fedpriv.privacy.selection import THRESHOLD_FRACTION, Selector, gaussian_cost
from fedpriv.store.study_ledger import Budget, Entry
from fedpriv.study.folder import StudyFolder

FILE, FORMAT = "regions.json", 1
DELTA_FOR_NAMES = 0.05  # of the study's
_OF_THE_STUDY, _OF_THE_QUESTION = 0.04, 0.25  # the most of either's μ² that they take
_FOR_ONE_SIZE = 0.02  # of the question's μ², where there are no regions
_WORTH_REPEATING = 2  # times the μ of the last release
_NO_THRESHOLD = 1e-15  # a δ for the record, where no name is chosen


class Regions(Frozen):
    format: int = FORMAT
    sizes: Sizes
    cost: SchemaCost | None = None  # None if the schema declares them


def known(study: StudyFolder) -> Regions | None:
    """Return the regions' names and sizes, if they were released."""
    if not (path := study.path / FILE).exists():
        return None
    if not files.is_intact(content := files.read_versioned(path, FORMAT)):
        raise files.damaged(path)
    del content["sha256"]
    return Regions.from_dict(content)


def declared_names(schema: Schema) -> tuple[str, ...]:
    """Return the regions' names if the schema has them, and else none."""
    groups = schema.region.groups if schema.region else None
    return tuple(groups or (schema.sizes if isinstance(schema.sizes, dict) else ()))


def price(study: StudyFolder, budget: Budget, mu: float) -> float:
    """Return the μ that names and sizes take of a question of this μ that needs them."""
    if study.schema.sizes:
        return 0.0
    found = known(study)
    if study.declared.region_column is None:
        return 0.0 if found else math.sqrt(_FOR_ONE_SIZE) * mu
    offer = min(math.sqrt(_OF_THE_STUDY) * budget.mu, math.sqrt(_OF_THE_QUESTION) * mu)
    if found is None:
        return offer
    last = found.cost and found.cost.mu
    return offer if last and found.sizes.others and offer >= _WORTH_REPEATING * last else 0.0


def price_on_top(study: StudyFolder, budget: Budget, mu: float) -> float:
    """Return `price` for a question that is to have this μ left afterwards."""
    return price(study, budget, mu / math.sqrt(1 - _OF_THE_QUESTION))


def learn(study: StudyFolder, records: Records, budget: Budget, mu: float) -> Regions:
    """Return the regions. `mu` is their `price`, and 0 if what is known of them will do."""
    if declared := declared_sizes(records):
        return Regions(sizes=declared)
    if not mu and (found := known(study)):
        return found
    schema, key = study.schema, f"regions-{secrets.token_hex(8)}"
    delta = DELTA_FOR_NAMES * budget.delta if has_private_names(records) else _NO_THRESHOLD
    # The δ for names is set aside once. Each release takes half of what is left.
    earlier = sum(entry.kind == "regions" for entry in study.ledger.read().entries)
    delta /= 2 ** (earlier + 1)
    words = "The regions' names and sizes" if records.names else "The number of rows"
    study.ledger.add(Entry(kind="regions", words=words, planned=mu, mu=mu))
    selector = Selector(mu, THRESHOLD_FRACTION * delta, SecureStream(), schema.rows_per_person)
    sizes = release_sizes(records, np.arange(len(records.y)), study.declared.dataset, selector)
    person = schema.person.column if schema.person else None
    released = Regions(sizes=sizes, cost=gaussian_cost(mu, delta, key, person))
    files.write_json(study.path / FILE, files.with_checksum(released.to_dict()))
    return released
