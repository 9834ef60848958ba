"""The kinds of question that a study answers with Gaussian sums, by their name in the ledger."""

from typing import Any

from fedpriv.study.check import CHECK
from fedpriv.study.questions import Kind
from fedpriv.study.regression import REGRESSION
from fedpriv.study.synthesis.asking import SYNTHESIS
from fedpriv.study.tables import TABLES

_ALL: tuple[Kind[Any, Any], ...] = (
    TABLES,
    REGRESSION,
    SYNTHESIS,
    CHECK,
)
KINDS = {kind.name: kind for kind in _ALL}
