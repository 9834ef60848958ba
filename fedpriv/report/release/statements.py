"""The guarantee of a release in plain words. The page and the registry's entry share them."""

from dataclasses import dataclass

from fedpriv.datasets.schema import Schema
from fedpriv.report import trust
from fedpriv.report.toolkit import numbers
from fedpriv.report.wording import LARGE_EPSILON
from fedpriv.runs.release.facts import Guaranteed, ReleaseFacts

MODELS = {
    "dense": "a small neural network",
    "additive": "a sum of one effect for each feature",
    "wide_deep": "a sum of one effect for each feature, and a small network for how they combine",
}
COMPOSITION = (
    "Every step of every round is composed for each region, with the privacy loss "
    "distributions of dp-accounting. A record is in one region, and is either trained on or "
    "held out, so the figure is the largest of those and not their sum."
)
POST_PROCESSING = (
    "Calibration, the threshold, the scores and the features' effects are computed from the noisy "
    "model and noisy counts."
)
_SMALL_EPSILON = 1.5
_MECHANISMS = {
    "dp_sgd": "Each region clips every record's gradient, and adds Gaussian noise at each step "
    "(DP-SGD, with Poisson sampling).",
    "gaussian": "Each region clips its whole update, and adds Gaussian noise to it.",
    "distributed": "Each region clips every record's gradient, and adds its share of discrete "
    "Gaussian noise to their sum. Pairwise masks hide each region's part from the server.",
}


@dataclass(frozen=True)
class Claims:
    """The statements in which a model's release differs from a study's."""

    title: str  # unless the publisher gives one
    day: str
    product_type: str  # as the OpenDP registry names it
    description: str
    data: str
    covered: str
    outside: str
    all_spent: str
    knows_all_spent: bool  # whether ledgers show what else the records have paid for
    mechanisms: str
    composition: str
    post_processing: str
    # Two of the hazards: whether each needs attention, and why.
    usefulness: tuple[bool, str]
    small_groups: tuple[bool, str]


def claims_of(facts: ReleaseFacts) -> Claims:
    features = ", ".join(each.name for each in facts.schema.features)
    groups = numbers.listing([f"“{each.name}”" for each in facts.schema.groups])
    by_group = bool(groups and facts.utility and facts.utility.groups)
    bias = f"Scores by {groups} are shown." if by_group else "No group's scores were measured."
    scores = "Scores are shown with their margins." if facts.utility else "No score was measured."
    return Claims(
        title=f"A model of “{facts.schema.target.column}”",
        day=facts.trained_on,
        product_type="Machine learning model",
        description=f"A model that predicts {predicts(facts)}. It is {MODELS[facts.kind]}.",
        data=f"{trained_on(facts)} Features: {features}.",
        covered=covered(facts, "The model and all that it predicts, its effects, and every score"),
        outside=outside(facts, "the settings", "model"),
        all_spent=all_spent(facts),
        knows_all_spent=bool(facts.ledgers) and not facts.sweep,
        mechanisms=mechanisms(facts),
        composition=COMPOSITION,
        post_processing=POST_PROCESSING,
        usefulness=(not facts.utility, scores),
        small_groups=(not by_group, f"Noise makes predictions worst for small groups. {bias}"),
    )


def predicts(facts: ReleaseFacts) -> str:
    target = facts.schema.target
    if continuous := target.continuous:
        ends = " to ".join(f"{end:,.10g}" for end in (continuous.min, continuous.max))
        return f"“{target.column}”, a number from {ends}"
    return f"“{target.column}”, which is {' or '.join(f'“{label}”' for label in target.classes)}"


def trained_on(facts: ReleaseFacts) -> str:
    where = "which kept them on their own machines" if facts.deployed else "all on one machine"
    regions = numbers.several(facts.regions, "region")
    text = f"About {numbers.count(facts.rows)} records of {regions}, {where}."
    if facts.schema.classes:
        text += f" Records with any other “{facts.schema.target.column}” were left out."
    return text + kept_rows(facts.schema)


def kept_rows(schema: Schema) -> str:
    """Return sentences to append, on the rows that the schema keeps."""
    text = ""
    for rule in schema.keep_rows:
        limits = {"from": rule.min, "up to": rule.max}
        ends = [f"{word} {end}" for word, end in limits.items() if end is not None]
        kept = " or ".join(f"“{value}”" for value in rule.values or ()) or " ".join(ends)
        text += f" Only records whose “{rule.column}” is {kept} were used."
    return text


def unit(facts: Guaranteed) -> str:
    if person := facts.schema.person:
        return (
            f"One person, added or removed, with all their records. At most {person.max_rows} of "
            "those are used, and all must be in one region."
        )
    return "One record, added or removed. A person with several records is protected less."


def against(facts: Guaranteed) -> str:
    privacy = facts.privacy
    text = "Anyone who gets this release, whatever else they know, even all the other records."
    if not facts.deployed:
        return f"{text} Not the trusted curator, whose one machine held all the records."
    if privacy.colluders:
        trusted = trust.shared_noise(privacy.colluders, privacy.epsilon_without_aggregation)
        return f"{text} {trusted}"
    return f"{text} Also the server and the other regions, who saw every round."


def covered(facts: Guaranteed, results: str) -> str:
    text = f"{results} shown."
    if facts.schema.cost:
        text += " Also the ranges and categories, which were drafted from the rows with noise."
    if not facts.exact_sizes:
        text += " Also each region's name and size, unless the publisher declared it public."
    return text


def outside(facts: Guaranteed, chosen: str, noun: str) -> str:
    """`chosen` is what the publisher chose, and `noun` what is released."""
    public = ["the columns' names", chosen]
    public += ["the number of regions and of records in each"] * facts.exact_sizes
    public += ["the regions' names and rough sizes"] * bool(facts.schema.sizes)
    if facts.schema.cost:
        public += ["the file's value labels"] * facts.public_codebook
        public.append("any edit to the drafted ranges and categories")
    else:
        public.append("the ranges and categories")
    text = (
        f"What the publisher declares public: {numbers.listing(public)}. What the "
        f"{noun} reveals about people in general, which also holds for those who are not in the "
        "data. Any other use of the same records."
    )
    if facts.sampled:
        text += " A fixed number of records was drawn, so adding one can also remove another."
    return text


def all_spent(facts: ReleaseFacts) -> str:
    """Return what the same records have paid for besides this run, as far as it is known."""
    if facts.sweep:
        runs = numbers.several(facts.sweep.protected_runs, "run")
        text = f"This run was chosen among the {runs} of a sweep, and ε is for all of them."
        if bare := facts.sweep.unprotected_runs:
            text += f" The sweep's {numbers.several(bare, 'run')} without an ε must stay internal."
        return text
    if not facts.deployed:
        return "Other runs on the same records are not known here. Each adds to ε."
    return in_the_ledgers(facts, "run", "this run ended")


def in_the_ledgers(facts: Guaranteed, noun: str, when: str) -> str:
    """Return what the real nodes' own ledgers held. `noun` is what is released."""
    states = list(facts.ledgers.regions.values()) if facts.ledgers else []
    text = ""
    if any(each.epsilon is None for each in states):
        text = "With its other runs, at least one region has no guarantee. "
    elif states:
        spent = numbers.epsilon(max(each.epsilon or 0 for each in states))
        text = (
            f"With all earlier runs, no region's ledger stood above ε = {spent} at "
            f"δ = {numbers.delta(max(each.delta for each in states))} when {when}. A "
            f"ledger counts more strictly than one {noun} does. "
        )
        if all(limits := [each.limit or 0 for each in states]):
            text += f"None may pass ε = {max(limits):g}. "
    if unknown := facts.regions - len(states):
        text += f"The ledgers of {numbers.several(unknown, 'region')} were not recorded."
    return text.strip()


def mechanisms(facts: ReleaseFacts) -> str:
    how = _MECHANISMS[facts.privacy.mechanism]
    if facts.privacy.mechanism == "distributed" and not facts.deployed:
        how = "Every record's gradient is clipped, and their sum gets discrete Gaussian noise."
    return (
        f"{how} It took {numbers.several(facts.rounds, 'round')}. "
        "Scores come from counts of held-out records, with Gaussian noise."
    )


def arithmetic(facts: Guaranteed) -> str:
    if facts.privacy.mechanism == "distributed":
        return "The noise is OpenDP's exact discrete Gaussian, added to whole numbers."
    return (
        "The proof is for real numbers. The noise comes from a cryptographic generator as a sum of "
        "draws, and results are rounded to a public grid. That hardens them, and is no proof."
    )


def hazards(facts: Guaranteed, claims: Claims) -> list[tuple[str, bool, str]]:
    """Return the hazards of NIST SP 800-226: each with whether it needs attention, and why."""
    privacy, schema, epsilon = facts.privacy, facts.schema, facts.privacy.epsilon or 0
    size = f"Above {_SMALL_EPSILON}, judge it by the limits on an attacker in the table above."
    if epsilon > LARGE_EPSILON:
        size = "It is so large that some records may be exposed."
    is_large = epsilon > _SMALL_EPSILON
    large_delta = privacy.delta > 1e-5 or "large_delta" in privacy.caveats
    delta = "That is above one in 100,000, or above one in a region's records." * large_delta
    bounds = "The publisher declares the ranges and categories public. That cannot be checked here."
    if schema.cost:
        bounds = (
            "Those read from the rows were drafted under differential privacy, within ε. The "
            "publisher declares any later edit public. That cannot be checked here."
        )
    return [
        ("A large ε", is_large, f"ε is {numbers.epsilon(epsilon)}. {size * is_large}"),
        ("A large δ", large_delta, f"δ is {numbers.delta(privacy.delta)}. {delta}"),
        ("A unit smaller than a person", not schema.person, unit(facts)),
        ("Bounds read from the data", False, bounds),
        ("Tuning and other releases", not claims.knows_all_spent, claims.all_spent),
        ("A home-made algorithm", False, "The method is a published one. For specialists: "
         f"{claims.mechanisms} {claims.composition}"),
        ("Floating-point arithmetic", privacy.mechanism != "distributed",
         f"A computer's rounding can weaken noise. {arithmetic(facts)}"),
        ("Unknown usefulness", *claims.usefulness),
        ("Harm to small groups", *claims.small_groups),
        ("Misplaced trust", not facts.deployed or bool(privacy.colluders),
         f"Whom the guarantee holds against: {against(facts)}"),
        ("Side channels", facts.deployed, "The release is fixed files, and answers no query. "
         "How long a region took to answer, which a server sees, is not covered."),
        ("Collection and access", True, "Differential privacy protects what is released. It does "
         "not guard the records where they lie, nor justify collecting them."),
        ("An audit taken as proof", False, "No test is offered as proof: every limit here follows "
         "from ε. A run whose audit failed cannot be released."),
    ]  # fmt: skip
