"""How one (ε, δ) serves two filters: a Gaussian one first, and a Rényi one once it is needed.

The rule
--------
While every spend is a Gaussian release, their μ² add up to some t, which may not pass T: the μ² of
one Gaussian release at `PAYOUT` of ε and all of δ. The first other spend is the *switch*. From then
on, all spends, the earlier ones too, must fit the Rényi filter of `budget.py` at (ε, λ(t) δ), where
t is the μ² before the switch. λ(0) is 1, and λ falls with t.

Why it holds against a server that chooses each request, and the switch, from earlier replies
---------------------------------------------------------------------------------------------
Take two neighbouring tables, and let L be the privacy loss so far. We need the mean of
(1 - exp(ε - L))₊ at the end to be at most δ.

1. A Gaussian release of μ² can be computed from the next μ² of time of a Brownian motion that has
   drift 1 on one table and none on the other (Smith and Thakurta, "Fully Adaptive Composition for
   Gaussian Differential Privacy"). Show the server that motion, which can only help it. Then L is
   a Brownian motion with drift 1/2 in the time t, and the switch is a stopping time.
2. If the server never switches, it does best to go on until T. At (t, L), the mean that it can
   expect is G = δ_Gauss(ε - L), for a release of μ² = T - t. G is a martingale.
3. If it switches at (t, L), the mean is at most λ(t) M, with M = δ exp((a - 1)(L - a t / 2)) at the
   order a. That is the Rényi filter's own proof, begun at that point: exp((a - 1)(L - costs)) is a
   supermartingale, and the conversion to (ε, δ) bounds (1 - exp(ε - L))₊ by a multiple of
   exp((a - 1) L), for every L. M is a martingale too, and starts at δ.
4. So the server gets at most G₀ + the largest mean of (λ(t) M - G)₊ over all stopping times. G₀ is
   below δ, because T is that of less than ε. The rest of δ pays for the second term.
5. λ is constant on each of `_STEPS` steps of t. Within a step, (λ M - G)₊ is a submartingale, so
   the server does best to switch at its end. `_worst_case` therefore finds the largest mean by
   going back from the last step to the first, and `_steepness` lets λ fall just fast enough.

A switch at t = 0 is chosen before any reply. That ledger has one filter only, with all of δ.

`tally.py` sets two things aside before it hands δ to this file. One is a draft's own δ. The other
is for a released size, after which the switch may still choose the order: the best of all orders' M
exceeds one order's M by a known mean (`gain_from_open_order`), and δ is divided by that factor.
"""

import math
from functools import lru_cache

import numpy as np
from dp_accounting import get_epsilon_gaussian, get_sigma_gaussian
from dp_accounting.pld.privacy_loss_mechanism import GaussianPrivacyLoss
from scipy.ndimage import gaussian_filter1d

from fedpriv.core.arrays import Doubles
from fedpriv.privacy.budget import total_at

PAYOUT = 0.991  # of ε. What it leaves of δ pays for the server's freedom to switch
_LARGEST_EPSILON = 100.0  # beyond it, the Rényi filter is used alone
_STEPS = 64
_GRID = np.linspace(-6, 6, 769)  # of the Brownian motion, in standard deviations at the last step
_MARGIN = 0.002  # of δ, for the grid's error, which is below a tenth of this
_STEEPEST = 1024.0


@lru_cache(maxsize=64)
def gaussian_total(order: int, epsilon: float, delta: float) -> float:
    """Return T, the μ² that Gaussian releases may add up to. The Rényi filter never allows more."""
    if epsilon > _LARGEST_EPSILON:
        return _renyi_total(order, epsilon, delta)
    exact = float(get_sigma_gaussian(PAYOUT * epsilon, delta)) ** -2
    return max(exact, _renyi_total(order, epsilon, delta))


def gaussian_epsilon(mu_squared: float, delta: float) -> float:
    """Return the least budget that pays for Gaussian releases with this sum of μ²."""
    if mu_squared > 2 * _LARGEST_EPSILON:  # its mean loss alone is larger
        return math.inf
    return float(get_epsilon_gaussian(mu_squared**-0.5, delta)) / PAYOUT if mu_squared else 0.0


def switch_cost(mu_squared: float, order: int, epsilon: float, delta: float) -> float:
    """Return -log λ for a switch after Gaussian releases with this sum of μ²."""
    last = _renyi_total(order, epsilon, delta)  # after a later switch, the filter accepts nothing
    if mu_squared == 0 or last <= 0 or gaussian_total(order, epsilon, delta) == last:
        return 0.0
    step = math.ceil(_STEPS * min(1.0, mu_squared / last))
    return _steepness(order, epsilon, delta) * step / _STEPS


def _renyi_total(order: int, epsilon: float, delta: float) -> float:
    """Return the μ² that the Rényi filter allows. A Gaussian's divergence is order μ² / 2."""
    return 2 * total_at(order, epsilon, delta) / order


@lru_cache(maxsize=64)
def _steepness(order: int, epsilon: float, delta: float) -> float:
    """Return the least c at which λ = exp(-c step / _STEPS) keeps the worst case within δ."""
    ratios = _ratios(order, epsilon, delta)
    low, high = 0.0, _STEEPEST
    if _worst_case(ratios, high) > 1 - _MARGIN:
        return math.inf
    while high - low > 0.02:
        middle = (low + high) / 2
        low, high = (low, middle) if _worst_case(ratios, middle) <= 1 - _MARGIN else (middle, high)
    return high


def _ratios(order: int, epsilon: float, delta: float) -> list[Doubles]:
    """Return G / M at the start and at the end of each step, on the grid.

    Weighting each path by M / δ turns a mean of (λ M - G)₊ into δ times one of (λ - G / M)₊, which
    lies between 0 and 1. Under that weighting, L is (order - 1/2) t plus a Brownian motion.
    """
    last, total = _renyi_total(order, epsilon, delta), gaussian_total(order, epsilon, delta)
    ratios = []
    for t in np.linspace(0, last, _STEPS + 1):
        loss = (order - 0.5) * t + math.sqrt(last) * _GRID
        gaussian = GaussianPrivacyLoss((total - t) ** -0.5).get_delta_for_epsilon(epsilon - loss)
        with np.errstate(all="ignore"):
            ratio = gaussian / (delta * np.exp((order - 1) * (loss - order * t / 2)))
        ratios.append(np.nan_to_num(ratio))
    return ratios


def _worst_case(ratios: list[Doubles], steepness: float) -> float:
    """Return the most that a server can reach by its choice of the switch, as a fraction of δ."""
    gain, spread = np.zeros(len(_GRID)), _STEPS**-0.5 / (_GRID[1] - _GRID[0])
    for step in range(_STEPS, 0, -1):
        gain = np.maximum(gain, math.exp(-steepness * step / _STEPS) - ratios[step])
        # The mean over one step of the motion. Off the grid, the gain counts as its most.
        gain = gaussian_filter1d(gain, spread, mode="constant", cval=1.0, truncate=7)
    start = len(_GRID) // 2
    return float(ratios[0][start] + gain[start])
