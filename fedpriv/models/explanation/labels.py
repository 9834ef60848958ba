"""A feature's bins as a reader expects them: ranges in round figures, and scales in their order."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Sequence

from fedpriv.datasets.encoding import EPOCH, MISSING, OTHER
from fedpriv.datasets.values.column import natural

_FIRST_DAY, _LAST_DAY = ((day - EPOCH).days for day in (datetime.date.min, datetime.date.max))

_NUMBER = re.compile(
    r"(?P<minus>(?<!\w)[-−])?"
    r"(?P<whole>[1-9]\d{0,2}(?:[,.' \xa0]\d{3})+(?!\d)|\d+)(?:[.,](?P<decimals>\d+))?"
    r"(?: ?(?P<size>k|m|thousand|million)\b)?"
)
_SIZES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6}
_IN_DAYS = {"minute": 1 / 1440, "hour": 1 / 24, "day": 1, "week": 7, "month": 30.4, "year": 365}
_PERIOD = re.compile(rf"\b({'|'.join(_IN_DAYS)})s?\b")
_BELOW = re.compile(r"\b(less|fewer|under|below|before|younger|up to)\b|[<≤]")
_ABOVE = re.compile(r"\b(more|greater|over|above|after|older)\b|[>≥+]")
_FILLERS = re.compile(r"\b(to|than|or|and|but|from|between|at least|old)\b|[\W_]")
_NOTHING = ("none", "no", "never", "nothing", "zero")
_SCALES = [
    scale.split(", ")
    for scale in (
        "none, very low, low, medium, middle, moderate, high, very high",
        "very small, small, medium, large, very large",
        "very bad, very poor, bad, poor, fair, average, good, very good, excellent",
        "never, rarely, seldom, occasionally, sometimes, often, usually, very often, always",
        "strongly disagree, disagree, somewhat disagree, neither agree nor disagree, neutral, "
        "somewhat agree, agree, strongly agree",
        "very dissatisfied, dissatisfied, somewhat dissatisfied, neither satisfied nor "
        "dissatisfied, neutral, somewhat satisfied, satisfied, very satisfied",
        "very liberal, liberal, moderate, conservative, very conservative",
        "monday, tuesday, wednesday, thursday, friday, saturday, sunday",
        "january, february, march, april, may, june, july, august, september, october, november, "
        "december",
    )
]
_MOST = 0.6  # of the labels: the others are such as "Prefer not to say", and come last
_OPEN_ENDS = 2


def range_labels(ranges: Sequence[Sequence[float]], are_days: bool) -> list[str]:
    """Return each range as text, with no more digits than its width calls for."""
    whole = all(float(end).is_integer() for pair in ranges for end in pair)

    def shown(end: float, width: float) -> str:
        return day(end) if are_days else rounded(end, 0 if whole else width / 10)

    ends = ([shown(end, high - low) for end in (low, high)] for low, high in ranges)
    return [" to ".join(dict.fromkeys(pair)) for pair in ends]


def rounded(value: float, step: float) -> str:
    """Return a number to the first digit of `step`, or whole if that is 0. A year has no comma."""
    places = -math.floor(math.log10(step)) if step else 0
    value = round(value, places)
    text = f"{value:z{',' if abs(value) >= 10_000 else ''}.{max(places, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def day(days: float) -> str:
    """Return the date so many days after 1970 began, within the calendar."""
    within = min(max(round(days), _FIRST_DAY), _LAST_DAY)
    return (EPOCH + datetime.timedelta(within)).isoformat()


def is_alphabetical(labels: list[str]) -> bool:
    """Whether a program may have sorted the labels, so that their order says nothing."""
    return any(labels == sorted(labels, key=key) for key in (str, str.casefold, natural))


def reading_order(labels: Sequence[str]) -> list[int]:
    """Return the labels' positions from the lowest value to the highest, if they form a scale.

    Bands of one quantity go by their numbers, and well-known answers by their meaning. Any other
    order that is not the alphabet's was chosen by the schema's author, and stays.
    """
    named = [at for at, label in enumerate(labels) if label not in (OTHER, MISSING)]
    texts = {at: " ".join(labels[at].casefold().split()) for at in named}
    alphabetical = is_alphabetical([labels[at] for at in named])
    ranks = {at: rank for at, text in texts.items() if (rank := _band(text))}
    quantities = Counter(_quantity(texts[at]) for at in ranks)
    # In any language, only the first band and the last are worded unlike the rest.
    unlike = len(ranks) - max(quantities.values(), default=0)
    if unlike > (_OPEN_ENDS if alphabetical else 0):
        ranks = {}
    ranks |= {at: (-math.inf,) for at, text in texts.items() if ranks and text in _NOTHING}
    if alphabetical and len(ranks) < _MOST * len(named):
        scale = max(_SCALES, key=lambda words: sum(text in words for text in texts.values()))
        ranks = {at: (scale.index(text),) for at, text in texts.items() if text in scale}
    if len(ranks) < _MOST * len(named):
        ranks = {}
    return sorted(range(len(labels)), key=lambda at: ranks.get(at, (math.inf,)))


def _band(text: str) -> tuple[float, ...]:
    """Return a key that puts "under 20" before "20 to 24", and that before "over 24"."""
    if not (found := list(_NUMBER.finditer(text))):
        return ()
    first, last = found[0], found[-1]
    value = float(f"{re.sub('[^0-9]', '', first['whole'])}.{first['decimals'] or 0}")
    # "10-20k" starts at 10,000, and "500 to 1k" at 500.
    rises = int(re.sub("[^0-9]", "", last["whole"])) > value
    value *= _SIZES.get(first["size"] or (last["size"] if rises else ""), 1)
    value *= _IN_DAYS[period[1]] if (period := _PERIOD.search(text, first.end())) else 1
    side = 0 if len(found) > 1 else bool(_ABOVE.search(text)) - bool(_BELOW.search(text))
    return -value if first["minus"] else value, side, len(found) == 2


def _quantity(text: str) -> str:
    """Return what is left of a label without its numbers, and the words that make it a band."""
    for pattern in (_NUMBER, _PERIOD, _BELOW, _ABOVE, _FILLERS):
        text = pattern.sub(" ", text)
    return "".join(text.split())
