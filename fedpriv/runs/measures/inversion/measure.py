"""Run `inversion` on a saved run, and score it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fedpriv.attacks.reconstruction.cells import Comparison
from fedpriv.attacks.reconstruction.inversion import Reconstruction, invert
from fedpriv.attacks.reconstruction.prior import draw, schema_rows
from fedpriv.attacks.reconstruction.score import BatchScore, match, score_batch, summarise
from fedpriv.core.files import Json
from fedpriv.core.progress import notify, track
from fedpriv.core.rows import Rows
from fedpriv.core.settings.attacks import InversionSettings
from fedpriv.core.stored import truth
from fedpriv.core.stored.observers import observe
from fedpriv.core.stored.run import SavedRun
from fedpriv.datasets.encoding import Encoding
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.runs.measures.inversion import kept
from fedpriv.runs.measures.inversion.cases import Case, Regions, replays, select

_MADE_UP_ROWS = 2000
_SPREAD_ROWS = 20_000  # from each region: enough for the columns' standard deviations
_CONTROLS = 2


@dataclass(frozen=True)
class Setup:
    """What the attacker knows beforehand, and what the scorer compares with."""

    prior: Rows
    knowledge: str
    others: Rows  # held-out rows, for the baselines: the attacker's are among them
    comparison: Comparison

    @staticmethod
    def of(encoding: Encoding, regions: Regions, known_rows: int) -> "Setup":
        generator = seeded_generator("inversion prior")
        held_out = Rows.concat([region.test for region in regions.values()])
        made_up = schema_rows(
            encoding.blocks, len(encoding.schema.classes), _MADE_UP_ROWS, generator
        )
        count = min(known_rows, len(held_out))
        extra = f", and {count:,} rows of other people" if count else ""
        trained = np.concatenate([region.train.x[:_SPREAD_ROWS] for region in regions.values()])
        return Setup(
            draw(held_out, count, generator) if count else made_up,
            f"The attacker knows the public schema and settings{extra}, but no label.",
            held_out if len(held_out) else made_up,
            Comparison.from_rows(encoding.blocks, trained),
        )


def measure_inversion(run: SavedRun, settings: InversionSettings) -> Iterator[Json]:
    """The result so far after each update, marked `partial`, and then the whole one."""
    regions = {region.name: region for region in truth.load_regions(run)}
    view = observe(run, settings.observer, next(iter(regions)))
    if not view.rounds:
        reason = "The updates are encrypted, and this observer has no key."
        yield {"observer": view.observer, "skipped": reason}
        return
    selection = select(run, view, regions, settings)
    if selection.replay:
        notify(f"inversion: {selection.note}")
    encoding = Encoding(view.table_schema)
    setup = Setup.of(encoding, regions, settings.known_rows)
    result: Json = {}
    done: list[tuple[Rows, Reconstruction, BatchScore]] = []
    for number, case in enumerate(track(selection.cases, "Rebuilding rows")):
        rebuilt = kept.load_finished(run, settings, number)
        if rebuilt is None:
            generator = seeded_generator("inversion", number)
            rebuilt = invert(case.observation, setup.prior, settings, generator)
            kept.save_finished(run, settings, number, rebuilt)
        generator = seeded_generator("inversion baseline", number)
        score = score_batch(setup.comparison, case.true, rebuilt, setup.others, generator)
        done.append((case.true, rebuilt, score))
        kept.write_side_by_side(run, encoding, done, selection.replay)
        result = {
            "observer": view.observer,
            "replay": selection.replay,
            "note": selection.note,
            "knowledge": setup.knowledge,
            "round": settings.round,
            **_figures(encoding, done),
        }
        yield _noting_silence(result) | {"partial": True}
    if any(plan.noise_multiplier for plan in run.recipe.regions):
        quiet = islice(replays(run, view, regions, settings, noise=False), _CONTROLS)
        result["control_accuracy"] = float(np.mean([_accuracy(c, setup, settings) for c in quiet]))
    yield _noting_silence(result)
    kept.forget_finished(run)


def _figures(encoding: Encoding, done: list[tuple[Rows, Reconstruction, BatchScore]]) -> Json:
    true, rebuilt, scores = zip(*done, strict=True)
    return {
        "batches": len(done),
        "rows_per_batch": sum(map(len, true)) / len(done),
        "methods": dict(Counter(each.method for each in rebuilt)),
        **summarise(scores, [block.name for block in encoding.blocks]),
    }


def _noting_silence(result: Json) -> Json:
    if not (count := result["methods"].get("prior alone")):
        return result
    silent = f"Updates that were zero, or from a diverged model, and left only a guess: {count}."
    return result | {"note": f"{result['note']} {silent}"}


def _accuracy(case: Case, setup: Setup, settings: InversionSettings) -> float:
    rebuilt = invert(case.observation, setup.prior, settings, seeded_generator("inversion control"))
    return float(match(setup.comparison, case.true.x, rebuilt.x)[1].mean())
