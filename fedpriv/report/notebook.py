"""A run's verdict as a notebook shows it, in the notebook's own fonts and colours."""

from markupsafe import Markup

from fedpriv.report.disclosure import shareable
from fedpriv.report.run.verdict import caveats, verdict_of
from fedpriv.runs.bounds import RunResults
from fedpriv.runs.summary import read_summary
from fedpriv.runs.sweeps.sweep import is_refuted_in_sweep
from fedpriv.store.run import SavedRun

_COLOURS = {"bounded": "#3b6ea5", "warning": "#c98500", "alarm": "#c0392b"}
_BOX = Markup(
    '<div class="tex2jax_ignore mathjax_ignore" '
    'style="border-left:4px solid {colour};padding:0 1em;max-width:50em">'
    "<h3>{headline}</h3>{remarks}<ul>{cards}</ul>"
    "<details><summary>What ε does not cover</summary><ul>{caveats}</ul></details>"
    "<p>The whole report: <code>{page}</code></p></div>"
)


def verdict_html(run: SavedRun) -> str:
    """Return it with small groups hidden as on the page, since notebooks are passed on too."""
    results = RunResults(run, shareable(run, read_summary(run)))
    verdict = verdict_of(results.summary, results.bound, is_refuted_in_sweep(run))
    card, nothing = Markup("<li><b>{0.title}: {0.figure}.</b> {0.text}</li>"), Markup()
    return str(
        _BOX.format(
            colour=_COLOURS[verdict.tone],
            headline=verdict.headline,
            remarks=nothing.join(map(Markup("<p>{}</p>").format, verdict.remarks)),
            cards=nothing.join(map(card.format, verdict.cards)),
            caveats=nothing.join(map(Markup("<li>{}</li>").format, caveats(results))),
            page=run.path / "report.html",
        )
    )
