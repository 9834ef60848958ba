"""Run AIM or MST with a trusted curator, in an environment that has dpmm and not fedpriv.

    python synthesis_peer.py PEER EPSILON CPU_SECONDS CODES.npz OUT.npz

`CODES.npz` holds the rows as whole numbers, and each column's number of values. `OUT.npz` gets the
synthetic rows, the CPU time, and whether the cap on that was reached.

- "aim" has dpmm's defaults. It leaves no rows if it reaches the cap.
- "light-aim" has a model of 2 MB in place of 80, and fits it for 100 steps between rounds in place
  of 1,000. At the cap it chooses no more tables, and spends what is left on those that it has.
- "mst" fits for 1,000 steps in place of 5,000.
"""

import signal
import sys
import time

import numpy as np
import pandas as pd
from dpmm.models.aim import AIMGM, measure
from dpmm.models.base.mbi import Dataset, Domain, FactoredInference, factor
from dpmm.models.mst import MSTGM

DELTA = 1e-5
LIGHT_MEGABYTES, LIGHT_STEPS, LAST_STEPS = 2, 100, 1000
ON_MEASURING = 0.9  # of AIM's budget; the rest chooses the tables


def aim(frame, cap, **given):
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, cap)
    model = AIMGM(**given)
    try:
        model.fit(frame)
    except TimeoutError:
        return frame[:0], True
    return model.generate(len(frame)), False


def light_aim(frame, cap, **given):
    factor.logsumexp = logsumexp
    estimate, deadline, capped = FactoredInference.estimate, time.process_time() + cap, False

    def estimate_in_time(engine, measurements):
        if time.process_time() > deadline:
            raise TimeoutError(measurements)
        return estimate(engine, measurements)

    FactoredInference.estimate = estimate_in_time
    model = AIMGM(max_model_size=LIGHT_MEGABYTES, n_iters=LIGHT_STEPS, **given).generator
    try:
        model.fit(frame, marginals_only=True)
        measurements = model.measures
    except TimeoutError as error:
        measurements, capped = measured_again(model, frame, given["domain"], *error.args), True
    model.model = estimate(FactoredInference(model.engine.domain, iters=LAST_STEPS), measurements)
    model.fit_state = "trained"
    return model.generate(len(frame)), capped


def measured_again(model, frame, domain, measurements):
    """Add measurements of the tables that AIM has chosen, for what is left of its budget."""
    left = model.rho - sum(0.5 / sigma**2 for _, _, sigma, _ in measurements) / ON_MEASURING
    if left <= 0:
        return measurements
    tables = sorted({table for *_, table in measurements})
    data = model.compressor.transform(Dataset(frame, Domain.fromdict(domain)))
    return measurements + measure(data, tables, (len(tables) / (2 * left)) ** 0.5, n_jobs=1)


def mst(frame, cap, **given):
    factor.logsumexp = logsumexp
    model = MSTGM(n_iters=LAST_STEPS, **given)
    model.fit(frame)
    return model.generate(len(frame)), False


def logsumexp(values, axis=None):
    """SciPy's, without the checks that take a quarter of a peer's time."""
    top = np.nan_to_num(values.max(axis, keepdims=True))
    return np.log(np.exp(values - top).sum(axis)) + top.squeeze(axis)


def stop(*_):
    raise TimeoutError


def main(peer, epsilon, cap, source, out):
    given = np.load(source)
    names = [f"c{at}" for at in range(len(given["sizes"]))]
    frame = pd.DataFrame(given["codes"].astype(np.int64), columns=names)
    domain = dict(zip(names, given["sizes"].tolist(), strict=True))
    generate, started = {"aim": aim, "light-aim": light_aim, "mst": mst}[peer], time.process_time()
    rows, capped = generate(
        frame, float(cap), epsilon=float(epsilon), delta=DELTA, domain=domain, n_jobs=1
    )
    cpu = time.process_time() - started
    np.savez_compressed(out, codes=rows[names].to_numpy(np.int16), cpu=cpu, capped=capped)


if __name__ == "__main__":
    main(*sys.argv[1:])
