"""The parts of `update_regression`: the linear system, and its solver."""
