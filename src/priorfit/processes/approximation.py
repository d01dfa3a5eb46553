"""A Gaussian process on many rows: one pass into a basis, refined until it is fine enough."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np
from scipy.linalg import lapack, solve_triangular

from priorfit.data.columns import Chunk
from priorfit.data.source import Source
from priorfit.numerics import Floats
from priorfit.numerics.parallel import fold
from priorfit.numerics.search import Minimum
from priorfit.processes.bases import Basis, Inducing, Splines, missed_variance
from priorfit.processes.evidence import Observations
from priorfit.processes.rows import Layout
from priorfit.processes.search import Objective, Trial, informative_rows, search
from priorfit.results.runs import Run
from priorfit.scan.passes import cleaned
from priorfit.summary.rows import Rows
from priorfit.summary.summarise import shared_products

MOST_NODES = 2_000
_PILOT_ROWS = 700
_MOST_PASSES = 4


@dataclass(frozen=True)
class Resolution:
    basis: str
    nodes: int
    passes: int
    missed: float  # the variance that the basis cannot represent, over that of the noise


def approximate(
    layout: Layout, source: Source, sample: Observations
) -> tuple[Observations, Minimum[Trial], Resolution]:
    """Fit a sample exactly, choose a basis for that fit, and check it against the fit of all."""
    cov, n = layout.cov, layout.model.n
    pilot = Objective(informative_rows(sample, _PILOT_ROWS), cov, True)
    x, check, fewest = search(pilot)[0].x, sample.nodes[:: len(sample.y) // 400 + 1], 0
    typical = 1 / np.mean(1 / sample.noise)

    def missed(basis: Basis, values: Floats) -> float:
        return missed_variance(basis, check, cov, values) / (values[-1] ** 2 * typical)

    def excess(basis: Basis, values: Floats) -> float:
        # The fit's own variance is about nodes / n of the noise's, so the basis must miss less.
        return missed(basis, values) / min(0.02 * len(basis.nodes) / n, 5e-5)

    for passes in range(1, _MOST_PASSES + 1):
        basis = _basis(layout, sample, pilot.values(x), excess, fewest)
        data, finest = _summarised(layout, source, basis), _finest(layout)
        # All the rows can show detail that the sample took for noise. Finer splines fit it.
        if passes == 1 and finest and len(finest.nodes) > 1.4 * len(basis.nodes):
            fine = _summarised(layout, source, finest)
            if _fits_better(fine, data):
                basis, data, x = finest, fine, _shortened(replace(pilot, data=fine), x)
        objective = replace(pilot, data=data)
        best = objective.minimum(x)
        x, values, size = best.x, objective.values(best.x), len(basis.nodes)
        if excess(basis, values) <= 4 or size > 0.8 * MOST_NODES or size <= fewest:
            break
        fewest = size
    name = "splines" if isinstance(basis, Splines) else "inducing points"
    return objective.data, best, Resolution(name, size, passes, missed(basis, values))


def _finest(layout: Layout) -> Splines | None:
    d = len(layout.cov.inputs)
    worthwhile = d <= 2 and layout.model.n > 4 * MOST_NODES
    return (
        Splines(layout.cov.scales.span, (int(MOST_NODES ** (1 / d)),) * d) if worthwhile else None
    )


def _fits_better(fine: Observations, coarse: Observations) -> bool:
    """An F test at 5 sds. The last row of each holds what its basis leaves of y."""
    gain, df = coarse.y[-1] ** 2 - fine.y[-1] ** 2, coarse.spare - fine.spare
    return bool(df > 0 and gain > (df + 5 * np.sqrt(2 * df)) * fine.y[-1] ** 2 / (fine.spare + 1))


def _shortened(objective: Objective, x: Floats) -> Floats:
    """Return the start, or the same with shorter length scales if that is more probable."""
    kinds = [objective.cov.parameters[i].kind for i in objective.free]
    steps = np.array([kind == "length_scale" for kind in kinds], dtype=float)
    starts = (
        np.clip(x - depth * steps, *objective.bounds) for depth in range(6 if steps.any() else 1)
    )
    return min(starts, key=lambda start: objective(start).value)


def _basis(
    layout: Layout,
    sample: Observations,
    values: Floats,
    excess: Callable[[Basis, Floats], float],
    fewest: int,
) -> Basis:
    cov = layout.cov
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
            options += [replace(basis, sizes=sizes)] * (sizes != basis.sizes)
        if not options:
            break
        basis = (
            min(options, key=lambda option: excess(option, values)) if options[1:] else options[0]
        )
    return basis


def _summarised(layout: Layout, source: Source, basis: Basis) -> Observations:
    """Return a few rows with the same cross-products of [basis, H, y] as all of them."""
    model, m, k = layout.model, len(basis.nodes), layout.basis.shape[1]
    requests = model.design.requests(model.account.kinds)
    gram = source.reduce(requests, partial(_products, layout, basis), add)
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
        layout.prior,
        model.n - len(rows),
        float(model.summary.log_weight[0]),
    )


def _products(layout: Layout, basis: Basis, chunk: Chunk) -> Floats:
    def of_run(run: Run) -> Floats:
        X, H = layout.columns(run)
        (dense, coded), y = basis.columns(X), run.response - run.combined[:, 0]
        weights = 1 / run.noise[None] if layout.model.design.noise_columns else None
        return shared_products(Rows([H[None], y[None, :, None], *dense], coded, weights))

    chunk, m = cleaned(layout.model.design, chunk)[0], len(basis.nodes)
    if not len(chunk):
        return np.zeros(())
    return fold(
        add,
        map(of_run, layout.runs(chunk, 2_000_000 // m if isinstance(basis, Inducing) else 200_000)),
    )
