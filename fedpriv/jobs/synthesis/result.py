"""What a study keeps of a question for synthetic rows."""

from fedpriv.core.settings.base import Frozen
from fedpriv.jobs.synthesis.generator import Generator
from fedpriv.jobs.synthesis.packed import Packed
from fedpriv.queries.residuals import Axes


class MeasuredTable(Frozen):
    """One measurement of a table of the generator's bins. Its counts are unbiased."""

    columns: Axes  # positions among the generator's
    counts: Packed  # with the last column changing fastest
    stddev: float  # of the noise on each
    margin: float  # 19 times in 20, no count of any table has more noise than its table's margin


class Synthesis(Frozen):
    generator: Generator
    rows: int  # about as many as the real ones
    # What the measured counts add up to. With weights, the largest weight counts as 1.
    total: float
    measured: tuple[MeasuredTable, ...]
    paid_tables: int = 0  # how many of the study's earlier tables the generator is fitted to too
    absent: tuple[str, ...] = ()  # the regions that did not answer
