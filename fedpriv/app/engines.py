"""Train a simulated run under the engine that its settings name."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from fedpriv.app import curator
from fedpriv.app.processes import free_port, supervised, wait_until_listening, write_bundle
from fedpriv.app.ray_cluster import ADDRESS, is_cluster, ray_environment, require_ray
from fedpriv.core import files
from fedpriv.core.errors import RunStopped
from fedpriv.core.progress import track
from fedpriv.core.rows import Columns
from fedpriv.jobs.job import Job
from fedpriv.store import truth
from fedpriv.store.run import SavedRun


def train(run: SavedRun) -> None:
    """Run the rounds that `run` still lacks."""
    if run.finished_rounds() == run.recipe.rounds:
        return
    if run.settings.engine == "ray":
        train_on_ray(run)
        return
    from flwr.app import Context, RecordDict

    from fedpriv.app import client, server
    from fedpriv.app.local_grid import RUN_ID, SERVER_NODE, LocalGrid

    grid = LocalGrid(client.app, len(run.recipe.regions))
    server.app(grid, Context(RUN_ID, SERVER_NODE, {}, RecordDict(), {"run": str(run.path)}))


def complete_here(run: SavedRun, job: Job, whole: Columns | None = None) -> None:
    """Put a job's rounds to the simulated regions, in this process whatever the engine.

    `whole` are the records of a run whose one region holds them all.
    """
    from fedpriv.app import client, server
    from fedpriv.app.local_grid import LocalGrid
    from fedpriv.app.simulated import SimulatedRegion

    app = client.app
    if whole is not None:
        (name,) = run.manifest.names
        app = client.build_app(lambda *_: SimulatedRegion(run, name, {(name, "whole"): whole}))
    server.simulation(run).complete(job, LocalGrid(app, len(run.manifest.names)))
    curator.forget(run)


def train_on_ray(run: SavedRun) -> None:
    require_ray(os.environ.get(ADDRESS))
    # Simulated regions log here too, so it lies with the private files.
    log = truth.private_folder(run).resolve() / "flower.log"
    with tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch:
        home, failure = Path(scratch), Path(scratch) / "failure.json"
        write_bundle(home / "app", {"run": str(run.path.resolve()), "failure-file": str(failure)})
        simulate(home, len(run.recipe.regions), run.settings.threads, log, run)
        if failure.exists():
            raise RunStopped(**files.read_json(failure))
    if run.finished_rounds() < run.recipe.rounds:
        raise RunStopped(
            f"Flower's simulation engine stopped early; its log is {log}.",
            "Finished rounds are saved: continue with `fedpriv resume`.",
        )


def simulate(home: Path, nodes: int, threads: int, log: Path, watched: SavedRun | None) -> None:
    """Run the bundle in home/app to its end. Progress is read from `watched`."""
    cluster, port = os.environ.get(ADDRESS), free_port()
    environment = ray_environment(home, cluster)
    config = Path(environment["FLWR_HOME"]) / "config.toml"
    config.parent.mkdir()
    config.write_text(
        f'[superlink]\ndefault = "own"\n'
        f'[superlink.own]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    )
    superlink = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"]
    superlink += ["--port", str(port), "--control-api-address", f"127.0.0.1:{free_port()}"]
    cores = max(threads, min(os.cpu_count() or 1, nodes * threads))
    layout = f"num-supernodes={nodes} client-resources-num-cpus={threads}"
    if not is_cluster(cluster):  # a cluster has its cores already
        layout += f" init-args-num-cpus={cores}"
    submit = ["flwr", "run", "app", "--stream", "--federation-config", layout]
    with supervised(superlink, environment, home, log) as link:
        if wait_until_listening(port, link):
            with supervised(submit, environment, home, log) as submitted:
                if watched:
                    _show_progress(watched, submitted)
                submitted.wait()


def _show_progress(run: SavedRun, submitted: "subprocess.Popen[bytes]") -> None:
    for number in track(range(run.finished_rounds(), run.recipe.rounds), "Training on Ray"):
        while run.finished_rounds() <= number and submitted.poll() is None:
            time.sleep(0.2)
