"""The `regions` experiment's figure and table."""

from fedpriv.core.metrics import METRICS
from fedpriv.experiments.regions import Losses, Way, losses
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.names import EVERYONE
from fedpriv.report.toolkit.style import COLOURS, GREY, INK, PALE, Chart
from fedpriv.report.toolkit.table import ReportTable, TableColumn
from fedpriv.runs.sweeps.sweep import Sweep

_WAYS: dict[Way, tuple[str, str, str]] = {
    "alone": ("Alone", INK, "|"),
    "shared": ("Shared", COLOURS[1], "s"),
    "with_regions": ("Shared, with regions", COLOURS[0], "o"),
    "refined": ("Refined", COLOURS[2], "D"),
    "pooled": ("Pooled", GREY, "x"),
}
_MOST_DRAWN = 30
_NOTE = (
    "Alone is a model of the region's own records. Shared is the one that the regions train "
    "together, without or with the region as an input. Refined is what `fedpriv refine` makes of "
    "the latter, and Pooled a model of all records in one place. Only the shared ones have noise, "
    "and an ε. Each figure is a mean over the seeds."
)


def charts(sweep: Sweep) -> list[Chart]:
    found = losses(sweep)
    ranked = sorted(found.regions.items(), key=lambda item: _change(item[1], "refined"))
    step = -(-len(ranked) // _MOST_DRAWN) or 1
    rows = {EVERYONE: found.overall, **dict(ranked[::step])}
    figure, axes = style.new_panel()
    figure.set_figwidth(1.25 * style.PANEL[0])
    axes.axhspan(-0.5, 0.5, color=PALE, zorder=0)
    axes.axvline(0, color=INK, linewidth=1, label="Alone")
    for way, (name, colour, marker) in _WAYS.items():
        if way != "alone" and way in found.overall:
            changes = [_change(own, way) for own in rows.values()]
            axes.plot(changes, range(len(rows)), marker, color=colour, label=name, alpha=0.85)
    style.name_rows(axes, list(rows))
    title = METRICS[found.metric].title
    axes.set_xlabel(f"{title}, against the region alone (less is better)")
    style.plain_ticks(axes.xaxis, percent=True)
    style.legend_below(figure, 3)
    overall = (
        f"{_WAYS[way][0].lower()}, {numbers.measure(found.overall[way])}"
        for way in _ways(found.overall)
    )
    text = f"{title} over all regions: {'; '.join(overall)}."
    text += f" One region in {step} is drawn." * (step > 1)
    return [Chart("regions", "Five ways to a model, in each region", text, figure)]


def tables(sweep: Sweep) -> list[ReportTable]:
    found = losses(sweep)
    ways = _ways(found.overall)
    columns = [TableColumn("region", "Region")]
    columns += [TableColumn(way, _WAYS[way][0], numbers.measure) for way in ways]
    named = {EVERYONE: found.overall, **found.regions}
    rows = [[name, *(own[way] for way in ways)] for name, own in named.items()]
    title = f"{METRICS[found.metric].title} on each region's unseen records (less is better)"
    return [ReportTable("by_region", title, columns, rows, _NOTE, has_total=True)]


def remarks(sweep: Sweep) -> list[str]:
    found = losses(sweep)
    words: dict[Way, str] = {
        "refined": "its refined model",
        "with_regions": "the shared model with regions",
        "shared": "the shared model without",
    }
    counts = [
        f"{found.no_worse_than_alone(way)} with {each}"
        for way, each in words.items()
        if way in found.overall
    ]
    regions = numbers.several(len(found.regions), "region")
    listed = numbers.listing(counts)
    return [f"Of {regions}, the number that do at least as well as they would alone is {listed}."]


def _ways(own: Losses) -> list[Way]:
    return [way for way in _WAYS if way in own]


def _change(own: Losses, way: Way) -> float:
    return own[way] / own["alone"] - 1 if own["alone"] else 0.0
