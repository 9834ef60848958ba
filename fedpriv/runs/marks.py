"""The caveats that travel with a model, because they mean that no ε holds for it."""

from fedpriv.store.run import SavedRun

_VOIDING = ("seeded_noise", "inferred_schema")
_NO_NOISE = (
    "The model was trained without noise, so no ε holds for it, and it can give away the rows "
    "that it was trained on. Train with mechanism.epsilon=1 for a model that you release."
)


def marks(run: SavedRun) -> dict[str, str]:
    """Return those of the run's caveats, by name, that every copy of its model must carry."""
    from fedpriv.runs.guarantees import caveats  # its accountant loads slowly

    found = {name: text for name, text in caveats(run).items() if name in _VOIDING}
    if not all(plan.clip_norm and plan.noise_multiplier for plan in run.recipe.regions):
        found["no_noise"] = _NO_NOISE
    return found
