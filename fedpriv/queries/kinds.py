"""From plain data back to the query that its tag names."""

from collections.abc import Mapping
from typing import Any

from fedpriv.core.errors import FedprivError
from fedpriv.queries import counts, regression, scores, tables, updates  # noqa: F401 - each registers its queries
from fedpriv.queries.query import KINDS, Query


def query_from(content: Mapping[str, Any]) -> Query:
    kind = content.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        raise FedprivError(f"This fedpriv has no query of the kind {kind!r}.", "Upgrade fedpriv.")
    return KINDS[kind].from_dict(content)
