"""Run the named benchmarks, or all but the longest, each in a process of its own."""

import subprocess
import sys

ALL = (
    "trainers",
    "rounds",
    "whole_run",
    "secure_noise",
    "first_steps",
    "growth",
    "scaling",
    "inversion",
    "large_table",
    "study",
    "aggregation",
    "deployed_round",
    "deployed_study",
    "models",
    "quality",
    "tables",
    "synthesis_size",
)

for name in sys.argv[1:] or ALL:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
