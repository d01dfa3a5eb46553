"""The variances of a mixed model: their REML or ML estimate, and the solver for their posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from priorfit.numerics import Flags, Floats
from priorfit.numerics.cholesky import qr_upper
from priorfit.numerics.search import Minimum, Surface, differenced, distinct
from priorfit.priors.prior import Univariate
from priorfit.solvers.block import System
from priorfit.solvers.deviance import Deviance, GroupColumns
from priorfit.solvers.solver import Correlation, Maximum, Scale, Solver, batches

_CHEAP = 200_000  # nanoseconds; so quick a likelihood gets its exact curvature at every step
_LARGEST = 14.0  # group effects a million times their standard errors leave the sums few digits
_COLLAPSED = 1e-3
_SCAN = np.append(0.0, np.exp(np.arange(-2, 10, 0.6)))  # sds, in an average level's errors
_UNEVEN = 8.0  # levels whose information is within this factor give one peak

_Roots = tuple[list[Floats], Floats | None]  # for each factor (K, k, k), and sigma (K,)


@dataclass(frozen=True, eq=False)
class _Deviances:
    """The deviance as a function of points (K, d). `unpack` must accept complex numbers."""

    system: System
    restricted: bool
    unpack: Callable[[Floats], _Roots]

    @property
    def cheap(self) -> bool:
        return self.system.work < _CHEAP

    def at(self, x: Floats) -> Deviance:
        return Deviance(self.system, *self.unpack(x), self.restricted)

    def gradient(self, x: Floats, deviance: Deviance) -> Floats:
        """Apply the chain rule. An imaginary step gives inner derivatives without cancellation."""
        (count, d), (of_roots, of_sigma) = x.shape, deviance.gradients()
        roots, sigma = self.unpack((x[:, None] + 1e-30j * np.eye(d)).reshape(-1, d))
        total = np.zeros((count, d))
        for root, outer in zip(roots, of_roots, strict=True):
            total += np.einsum("ndab,nab->nd", root.imag.reshape(count, d, *root.shape[1:]), outer)
        if sigma is not None:
            total += (sigma.imag / sigma.real).reshape(count, d) * of_sigma[:, None]
        return 1e30 * total

    def gradients(self, x: Floats) -> Floats:
        runs = batches(x, self.system.work)
        return np.concatenate([self.gradient(own, self.at(own)) for own in runs])


class _Step:
    def __init__(self, of: _Deviances, x: Floats, guess: Callable[[Floats], Floats]) -> None:
        self.of, self.guess = of, guess
        # With its neighbours in one batch, the curvature costs a cheap problem next to nothing.
        self.points = np.vstack([x, x + 1e-6 * np.eye(len(x))]) if of.cheap else x[None]
        self.batch = of.at(self.points)
        self.value = float(self.batch.value[0])

    def slopes(self) -> tuple[Floats, Floats]:
        gradient, *ahead = self.of.gradient(self.points, self.batch)
        if not ahead:
            return gradient, self.guess(self.points[0])
        hessian = (np.array(ahead) - gradient) / 1e-6
        return gradient, (hessian + hessian.T) / 2


class _GroupLikelihood(Surface):
    """Each entry of a root is the sinh of a parameter, and sigma is at its best.

    That is linear about 0, where a variance that collapses is an ordinary minimum, and logarithmic
    far from it. A further parameter, if there is one, is log(sigma).
    """

    tolerance = 5e-10

    def __init__(self, system: System, restricted: bool) -> None:
        self.system, self.deviances = system, _Deviances(system, restricted, self.unpack)
        self.memory = 0 if self.deviances.cheap else 20
        self.serial = system.effects < 300 and not self.deviances.cheap
        self.sizes = [own.diagonal(0, 1, 2) for own in system.own]  # (levels, k) information

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        limit = np.full(len(self.system.entries), _LARGEST)
        return -limit, limit

    def unpack(self, x: Floats) -> _Roots:
        system, values = self.system, np.sinh(x)
        roots = [np.zeros((len(x), *own.shape[1:]), x.dtype) for own in system.own]
        for column, (f, i, j) in enumerate(system.entries):
            roots[f][:, i, j] = values[:, column]
        if x.shape[1] > len(system.entries):
            return roots, np.exp(x[:, -1])
        return roots, np.full(len(x), system.known_sigma) if system.known_sigma else None

    def point(self, x: Floats) -> _Step:
        return _Step(self.deviances, x, self._expected_curvature)

    def values(self, points: Floats) -> Floats:
        runs = batches(points, self.system.work)
        return np.concatenate([self.deviances.at(own).value for own in runs])

    def _expected_curvature(self, x: Floats) -> Floats:
        """The expected curvature if each parameter were the only unknown."""
        variances = [(root[0] ** 2).sum(axis=1) for root in self.unpack(x[None])[0]]
        seen = [a / (1 + a * v) for a, v in zip(self.sizes, variances, strict=True)]
        each = [
            (2 if i == j else 1)
            * max(variances[f][j], 0.1)
            * np.einsum("l,l", seen[f][:, i], seen[f][:, j])
            for f, i, j in self.system.entries
        ]
        return np.diag(each * np.cosh(x) ** 2)

    @cached_property
    def _sums(self) -> list[Floats]:
        """(levels, k): each level's sums of the residuals of least squares, over a rough sigma."""
        system = self.system
        sums = [system.with_rest(f)[:, :, -1] for f in range(len(system.factors))]
        pairs, total = zip(sums, self.sizes, strict=True), system.gram[-1, -1]
        within = total - sum(np.sum(s**2 / np.maximum(a, 1e-9)) for s, a in pairs)
        spare = max(system.count - sum(own.size for own in sums), 1)
        sigma = system.known_sigma or max(within / spare, 1e-2 * total / system.count) ** 0.5
        return [own / sigma for own in sums]

    def start(self) -> Floats:
        """Match moments: a level's sum of residuals has the variance sigma^2 a (1 + a L^2)."""
        roots = []
        for factor, s, a in zip(self.system.factors, self._sums, self.sizes, strict=True):
            sds = np.sqrt(np.maximum((s**2 - a).sum(axis=0) / (a**2).sum(axis=0), 0.5))
            correlations, limit = np.eye(len(sds)), 0.95 / max(len(sds) - 1, 1)
            for j, i in factor.pairs:
                found = s[:, i] @ s[:, j] / ((a[:, i] @ a[:, j] + 1e-9) * sds[i] * sds[j])
                correlations[i, j] = min(max(found, -limit), limit)  # which keeps them possible
            roots.append(sds[:, None] * np.linalg.cholesky(correlations))
        return np.arcsinh([roots[f][i, j] for f, i, j in self.system.entries])

    def _may_have_peaks(self, f: int, i: int) -> bool:
        """Precise levels that agree can make one peak, and vague ones that differ another."""
        a, squares = self.sizes[f][:, i], self._sums[f][:, i] ** 2
        if a.max() <= _UNEVEN * a.min():
            return len(a) < 10 and len(self.system.entries) > 1 and self.deviances.cheap
        if self.deviances.cheap:
            return True
        # The deviance of this effect alone, from levels binned by their information.
        bins = np.log(np.maximum(a, 1e-9) * 1e9).astype(int)
        count = np.bincount(bins)
        a, squares = (np.bincount(bins, own).astype(float) for own in (a, squares))
        spread = 1 + np.outer(_SCAN**2, a / np.maximum(count, 1))
        slopes = np.diff(np.log(spread) @ count - _SCAN**2 * (squares / spread).sum(axis=1))
        return bool(np.any((slopes[:-1] > 0) & (slopes[1:] < 0)))

    def peaks(self) -> list[Minimum]:
        """Return the peaks that were found, highest first."""
        found, entries = [self.minimum(self.start())], enumerate(self.system.entries)
        axes = [at for at, (f, i, j) in entries if i == j and self._may_have_peaks(f, i)]
        if axes and len(found[0].x) > 1 and self.deviances.cheap:
            diagonal = np.array([i == j for _, i, j in self.system.entries])
            found = distinct(found + self.minima([0.3 * diagonal, 3.0 * diagonal]))
        while axes:
            best = found[0]
            lines = {at: np.copysign(np.arcsinh(_SCAN), best.x[at]) for at in axes}
            # At exactly zero every slope vanishes, so a search would never leave it.
            starts = [np.where(x == 0, 0.02, x) for x in self.other_dips(best, lines)]
            found = distinct(found + self.minima(starts))
            if len(best.x) == 1 or not found[0].value < best.value - 1e-6:
                break
        return found


class GroupMaximum(Maximum):
    """`constant` is what the weights and the units of X add to the log likelihood."""

    def __init__(self, system: System, restricted: bool, constant: float) -> None:
        self.system, self.constant = system, constant
        self.method = "REML" if restricted else "ML"
        self._likelihood = _GroupLikelihood(system, restricted)
        best, *others = self._likelihood.peaks()
        self._at, self.x, self._batch = self._likelihood.deviances.at, best.x, best.point.batch
        self._others = [each.x for each in others if each.value < best.value + 50]
        self.converged = best.converged and bool(np.all(np.abs(best.x) < _LARGEST))
        if (tiny := (np.abs(best.x) < _COLLAPSED) & (best.x != 0)).any():
            exact = self._at(np.where(tiny, 0.0, best.x)[None])
            if exact.value[0] <= best.value + 5e-10:
                self.x, self._batch = np.where(tiny, 0.0, best.x), exact

    @cached_property
    def state(self) -> Deviance:
        return self._batch.first()

    @property
    def peaks(self) -> list[Deviance]:
        return [self.state, *(self._at(x[None]) for x in self._others)]

    @property
    def loglik(self) -> float:
        return float(self.constant - self.state.value[0])

    def loglik_at(self, values: Floats) -> float:
        roots, start = [], 0
        for factor, whitening in zip(self.system.factors, self.system.whitenings, strict=True):
            k, own = len(factor.names), values[start : start + len(factor.component_names)]
            correlations = np.eye(k)
            for (i, j), value in zip(factor.pairs, np.nan_to_num(own[k:]), strict=True):
                correlations[i, j] = correlations[j, i] = value
            sizes, axes = np.linalg.eigh(correlations)
            root = own[:k, None] * axes * np.sqrt(np.where(sizes > -1e-12, np.abs(sizes), np.nan))
            roots.append(np.linalg.solve(whitening.matrix, root)[None] / values[-1])
            start += len(own)
        state = Deviance(self.system, roots, values[-1:], self.method == "REML")
        return float(self.constant - state.value[0])

    @property
    def size(self) -> int:
        system = self.system
        return system.p + len(system.entries) + (not system.known_sigma) - len(system.ridges)

    @cached_property
    def components(self) -> Floats:
        found = _components(self.system, self.state.roots, self.state.sigma)[0, :-1]
        return np.where(self.tied[:-1], np.nan, found)

    @cached_property
    def tied(self) -> Flags:
        """The components, and then sigma, that move along a ridge of the likelihood."""
        system = self.system
        tied = np.zeros(len(system.entries) + 1, dtype=bool)
        for ridge in system.ridges:
            changes = [np.zeros(own.shape[1:]) for own in system.own]
            for (f, i, j), value in zip(system.entries, ridge, strict=False):
                changes[f][i, j] += value
                changes[f][j, i] += value
            found = []
            for factor, own, change in zip(system.factors, system.whitenings, changes, strict=True):
                T = own.matrix
                moves = np.abs(T @ change @ T.T) > 1e-7 * np.abs(T) @ np.abs(change) @ np.abs(T.T)
                found += list(np.diag(moves))
                found += [moves[i, i] or moves[j, j] or moves[i, j] for i, j in factor.pairs]
            tied |= [*found, ridge[-1] != 0]
        return tied

    @cached_property
    def _errors(self) -> tuple[Floats, Floats, Floats]:
        """The parameters with log(sigma), their independent errors (any, d), and `root_moves`."""
        deviances, covariances = self._likelihood.deviances, []
        x = self.x if self.system.known_sigma else np.append(self.x, np.log(self._batch.sigma[0]))

        def gradients(points: Floats) -> Floats:
            found = []
            for own in batches(points, self.system.work):
                deviance = deviances.at(own)
                covariances.append(deviance.root @ deviance.root.mT)
                found.append(deviances.gradient(own, deviance))
            return np.concatenate(found)

        values, vectors = np.linalg.eigh(differenced(gradients, x, 1e-4))
        ahead, behind = np.split(np.concatenate(covariances), 2)
        real = values > 1e-8 * values[-1]
        real[: len(self.system.ridges)] &= values[: len(self.system.ridges)] > 1e-4 * values[-1]
        errors = (vectors[:, real] / np.sqrt(values[real])).T
        return x, errors, np.tensordot(errors, (ahead - behind) / 2e-4, 1)

    @property
    def root_moves(self) -> Floats:
        return self._errors[2]

    @cached_property
    def nearby(self) -> list[Deviance]:  # type: ignore[override]
        x, errors, _ = self._errors
        return [self._at((x + self.STEP * error)[None]) for error in errors]


class BlockSolver(Solver):
    """x holds each factor's log sds and atanh partial correlations, and then log(sigma).

    For a factor that is `centred`, those are of the effects at the mean of x.
    """

    def __init__(
        self,
        maximum: GroupMaximum,
        basis: Floats,
        centred: list[bool],
        priors: Mapping[str, Univariate | None],
    ) -> None:
        self.system = system = maximum.system
        self.basis, self.work = basis, system.work + 500
        self.names = [name for each in system.factors for name in each.component_names]
        ends = np.cumsum([0, *(len(each.component_names) for each in system.factors)])
        self._places = [slice(start, stop) for start, stop in pairwise(ends)]
        pairs = zip(system.whitenings, centred, strict=True)
        self._to_priors = [own.root if at_mean else own.matrix for own, at_mean in pairs]
        self._from_priors = [np.linalg.inv(own) for own in self._to_priors]
        self._deviances = _Deviances(system, True, self._unpack)
        self.memory = 0 if self._deviances.cheap else 20
        self.serial = system.effects < 300 and not self._deviances.cheap
        self._starts = list(map(self._near, maximum.peaks))
        # Under the uniform prior on a correlation matrix, partial correlations are beta.
        shapes = {
            name: (next(block.stop for block in each.blocks if block.stop > j) - j) / 2
            for each in system.factors
            for name, (j, _) in zip(
                each.component_names[len(each.names) :], each.pairs, strict=True
            )
        }
        self.parameters = [
            Correlation(name, x - 20, x + 20, shapes[name])
            if name in shapes
            else Scale.within(name, priors[name], x - 25, x + 25)
            for name, x in zip([*self.names, "sigma"], self._starts[0], strict=False)
        ]

    @property
    def starts(self) -> list[Floats]:
        return self._starts

    def _near(self, peak: Deviance) -> Floats:
        """Return x at a peak of the likelihood, moved away from any collapse."""
        found, log_sigma = [], np.log(peak.sigma[0])
        for each, root, matrix in zip(
            self.system.factors, peak.roots, self._to_priors, strict=True
        ):
            floor = np.eye(len(matrix)) * (4 * each.size) ** -0.25
            lower = qr_upper((matrix @ np.hstack([root[0], floor])).T).T
            lower *= np.sign(np.diag(lower))
            found += list(np.log(np.linalg.norm(lower, axis=1)) + log_sigma)
            for j, i in each.pairs:
                found.append(np.arcsinh(lower[i, j] / np.linalg.norm(lower[i, j + 1 :])))
        return np.array(found if self.system.known_sigma else [*found, log_sigma])

    def _unpack(self, x: Floats) -> tuple[list[Floats], Floats]:
        known, roots = self.system.known_sigma, []
        sigma = np.full(len(x), known) if known else np.exp(x[:, -1])
        for f, each in enumerate(self.system.factors):
            k, own = len(each.names), x[:, self._places[f]]
            root, left = np.zeros((len(x), k, k), x.dtype), np.exp(own[:, :k]) / sigma[:, None]
            for column, (j, i) in enumerate(each.pairs, start=k):
                root[:, i, j] = left[:, i] * np.tanh(own[:, column])
                left[:, i] /= np.cosh(own[:, column])
            root[:, range(k), range(k)] = left
            roots.append(self._from_priors[f] @ root)
        return roots, sigma

    def prior_effects(
        self, x: Floats, columns: GroupColumns, random: np.random.Generator
    ) -> Floats:
        (roots, sigma), total = self._unpack(x), np.zeros((len(x), len(columns.fixed)))
        for i, values in columns.values.items():
            levels, which = np.unique(columns.levels[i], return_inverse=True)
            draws = random.standard_normal((len(x), len(levels), values.shape[1])) @ roots[i].mT
            total += np.einsum("nra,ra->nr", draws[:, which], values)
        return total * sigma[:, None]

    def condition(self, x: Floats) -> Deviance:
        return self._deviances.at(x)

    def point(self, x: Floats) -> _Step:
        return _Step(self._deviances, x, lambda _: self._first_curvature)

    @cached_property
    def _first_curvature(self) -> Floats:
        return differenced(self._deviances.gradients, self._starts[0], 1e-4)

    def components(self, x: Floats) -> Floats:
        return _components(self.system, *self._unpack(x))


def _components(system: System, roots: list[Floats], sigma: Floats) -> Floats:
    each = zip(system.factors, system.whitenings, roots, strict=True)
    found = [f.components(own.matrix @ root * sigma[:, None, None]) for f, own, root in each]
    return np.column_stack([*found, sigma])
