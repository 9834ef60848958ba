"""What the attacks on a study found, as stored values. Reading them loads no attack."""

from fedpriv.core.result import Result


class QueryAudit(Result):
    """How far one kind of query was shown to reveal a person, against what is stated for it."""

    name: str
    shared: bool  # whether regions shared the noise
    stated_mu: float
    proven_mu: float  # the true μ is at least this, with the confidence below
    confidence: float
    people: int  # by whom the two tables differ
    trials: int
    right: int  # trials in which the auditor told the tables apart

    @property
    def refuted(self) -> bool:
        return self.proven_mu > self.stated_mu
