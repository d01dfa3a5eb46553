"""R-hat and effective sample size, on split and rank-normalised chains (Vehtari et al., 2021)."""

import numpy as np
from scipy.special import ndtri

from priorfit.numerics import Floats


def diagnose(draws: Floats) -> tuple[Floats, Floats]:
    """Return R-hat and the bulk effective sample size of each of draws (k, chains, steps)."""
    half = draws.shape[2] // 2
    split = draws[:, :, -2 * half :].reshape(len(draws), -1, half)
    total = split[0].size
    scores = ndtri((np.arange(1, total + 1) - 0.375) / (total + 0.25))
    found = np.empty((2, len(draws)))
    for i, values in enumerate(split):
        normal = np.empty(total)
        normal[np.argsort(values, axis=None)] = scores
        chains = normal.reshape(values.shape)
        within, pooled = _variances(chains)
        # The size of a score shows chains that agree in location but not in spread.
        r_hat = max(pooled / within, np.divide(*_variances(np.abs(chains))[::-1])) ** 0.5
        spectrum = np.abs(np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * half)) ** 2
        covariance = np.fft.irfft(spectrum.mean(axis=0))[: half // 2 * 2] / half
        pairs = (1 - (within - covariance) / pooled).reshape(-1, 2).sum(axis=1)
        # Geyer's rule: sums of adjacent autocorrelations are positive and falling.
        time = 2 * np.maximum(np.minimum.accumulate(pairs), 0).sum() - 1
        found[:, i] = r_hat, total / max(time, 1 / np.log10(total))
    return found[0], found[1]


def _variances(chains: Floats) -> tuple[float, float]:
    within, steps = chains.var(axis=1, ddof=1).mean(), chains.shape[1]
    return within, within * (steps - 1) / steps + chains.mean(axis=1).var(ddof=1)
