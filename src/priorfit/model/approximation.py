"""A Gaussian process on many rows: one pass into a basis, refined until it is fine enough."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np
from scipy.linalg import lapack, solve_triangular

from priorfit.data.columns import Chunk
from priorfit.data.source import Source
from priorfit.inference.density import Density
from priorfit.model.kernel_search import density_of, informative_rows, search
from priorfit.model.process import Process, Resolution
from priorfit.model.runs import Run
from priorfit.numerics import Floats
from priorfit.numerics.parallel import fold
from priorfit.scan.passes import cleaned
from priorfit.solvers.bases import Basis, Inducing, Splines, missed_variance
from priorfit.solvers.covariance import Covariance
from priorfit.solvers.kernel import KernelSolver, Observations
from priorfit.summary.rows import Rows
from priorfit.summary.summarise import shared_products

MOST_NODES = 2_000
_PILOT_ROWS = 700
_MOST_PASSES = 4


def approximate(process: Process, source: Source) -> Process:
    """Fit a sample exactly, choose a basis for that fit, and check it against the fit of all."""
    cov, sample, fit, n = (
        process.cov,
        process.observations,
        process.regression.fit,
        process.regression.n,
    )
    pilot = KernelSolver(informative_rows(sample, _PILOT_ROWS), cov, process.basis)
    x, check, fewest = search(pilot, fit)[0], sample.nodes[:: len(sample.y) // 400 + 1], 0
    typical = 1 / np.mean(1 / sample.noise)

    def missed(basis: Basis, values: Floats) -> float:
        return missed_variance(basis, check, cov, values) / (values[-1] ** 2 * typical)

    def excess(basis: Basis, values: Floats) -> float:
        # The fit's own variance is about nodes / n of the noise's, so the basis must miss less.
        return missed(basis, values) / min(0.02 * len(basis.nodes) / n, 5e-5)

    for passes in range(1, _MOST_PASSES + 1):
        basis = _basis(process, sample, cov.values(x[None])[0], excess, fewest)
        data, finest = _summarised(process, source, basis), _finest(process)
        # All the rows can show detail that the sample took for noise. Finer splines fit it.
        if passes == 1 and finest and len(finest.nodes) > 1.4 * len(basis.nodes):
            fine = _summarised(process, source, finest)
            if _fits_better(fine, data):
                basis, data, x = finest, fine, _shortened(density_of(pilot.on(fine), fit), cov, x)
        (x,) = search(pilot.on(data), fit, x)
        values, size = cov.values(x[None])[0], len(basis.nodes)
        if excess(basis, values) <= 4 or size > 0.8 * MOST_NODES or size <= fewest:
            break
        fewest = size
    name = "splines" if isinstance(basis, Splines) else "inducing points"
    resolution = Resolution(name, size, passes, missed(basis, values))
    return replace(process, reduced=data, resolution=resolution, modes=(x,))


def _finest(process: Process) -> Splines | None:
    d = len(process.cov.inputs)
    worthwhile = d <= 2 and process.regression.n > 4 * MOST_NODES
    return (
        Splines(process.cov.scales.span, (int(MOST_NODES ** (1 / d)),) * d) if worthwhile else None
    )


def _fits_better(fine: Observations, coarse: Observations) -> bool:
    """An F test at 5 sds. The last row of each holds what its basis leaves of y."""
    gain, df = coarse.y[-1] ** 2 - fine.y[-1] ** 2, coarse.spare - fine.spare
    return bool(df > 0 and gain > (df + 5 * np.sqrt(2 * df)) * fine.y[-1] ** 2 / (fine.spare + 1))


def _shortened(density: Density, cov: Covariance, x: Floats) -> Floats:
    """Return the start, or the same with shorter length scales if that is more probable."""
    steps = np.array([cov.parameters[i].kind == "length_scale" for i in cov.free], dtype=float)
    starts = np.clip(x - np.outer(np.arange(6 if steps.any() else 1), steps), *density.bounds)
    return starts[density.values(starts).argmin()]


def _basis(
    process: Process,
    sample: Observations,
    values: Floats,
    excess: Callable[[Basis, Floats], float],
    fewest: int,
) -> Basis:
    cov = process.cov
    if len(cov.inputs) > 2:
        # Shorter length scales leave room for the fit of all the rows to move.
        margin = np.where([own.kind == "length_scale" for own in cov.parameters], 0.8, 1.0)
        whole = Inducing.among(sample.nodes[1::2], cov, values * margin, MOST_NODES)
        size = max(2 * fewest, 64)
        while True:
            own = replace(
                whole, nodes=whole.nodes[:size], from_nodes=whole.from_nodes[:size, :size]
            )
            if size >= len(whole.nodes) or excess(own, values) <= 1:
                return own
            size = size * 3 // 2
    basis = Splines(cov.scales.span, (32,) if len(cov.inputs) == 1 else (10, 10))
    while len(basis.nodes) <= 1.4 * fewest or excess(basis, values) > 1:
        size, options = len(basis.nodes), []
        growth = min(1.45, MOST_NODES / size)
        for i, count in enumerate(basis.sizes):
            sizes = (*basis.sizes[:i], int(count * growth), *basis.sizes[i + 1 :])
            options += [replace(basis, sizes=sizes)] if sizes != basis.sizes else []
        if not options:
            break
        basis = (
            min(options, key=lambda option: excess(option, values)) if options[1:] else options[0]
        )
    return basis


def _summarised(process: Process, source: Source, basis: Basis) -> Observations:
    """Return a few rows with the same cross-products of [basis, H, y] as all of them."""
    regression, m, k = process.regression, len(basis.nodes), process.basis.shape[1]
    requests = regression.design.requests(regression.account.kinds)
    gram = source.reduce(requests, partial(_products, process, basis), add)
    # The summary's columns are a constant, H and y, and then the basis.
    order = np.roll(np.arange(1, len(gram)), -k)
    gram = gram[np.ix_(order, order)]
    size = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1.0))[:-1]
    upper, pivots, rank, _ = lapack.dpstrf(gram[:-1, :-1] / np.outer(size, size), tol=1e-12)
    rows, first = np.zeros((rank + 1, len(gram))), pivots[:rank] - 1
    rows[:-1, pivots - 1] = np.triu(upper[:rank]) * size[pivots - 1]
    rows[:-1, -1] = solve_triangular(rows[:-1, first], gram[first, -1], trans="T")
    rows[-1, -1] = np.sqrt(max(gram[-1, -1] - rows[:, -1] @ rows[:, -1], 0.0))
    return Observations(
        basis.nodes,
        rows[:, :m] @ basis.from_nodes,
        rows[:, m:-1],
        rows[:, -1],
        np.ones(len(rows)),
        regression.n - len(rows),
    )


def _products(process: Process, basis: Basis, chunk: Chunk) -> Floats:
    def of_run(run: Run) -> Floats:
        X, H = process.columns(run.own, run.combined[:, 1:])
        (dense, coded), y = basis.columns(X), run.response - run.combined[:, 0]
        weights = 1 / run.noise[None] if process.regression.design.noise_columns else None
        return shared_products(Rows([H[None], y[None, :, None], *dense], coded, weights))

    chunk, m = cleaned(process.regression.design, chunk)[0], len(basis.nodes)
    if not len(chunk):
        return np.zeros(())
    return fold(
        add,
        map(
            of_run, process.runs(chunk, 2_000_000 // m if isinstance(basis, Inducing) else 200_000)
        ),
    )
