"""Partial pooling, as in (x | g): the levels share a normal prior whose sds are learnt."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from priorfit.data.columns import Chunk
from priorfit.design.coding import Coding
from priorfit.design.design import Design
from priorfit.design.encoding import Encoder
from priorfit.design.factors import plain
from priorfit.design.formula import Grouped
from priorfit.errors import DataError, EstimateError, FormulaError, PriorError, listing
from priorfit.model.regression import Regression
from priorfit.model.term import Noise, Term
from priorfit.numerics import Floats, Ints
from priorfit.priors.assignment import Named, Priors, Sigma, by_name, check_names, parts, prior_key
from priorfit.priors.distributions import StudentT
from priorfit.priors.prior import Univariate, on_positives
from priorfit.solvers.block import System, Varying, build_system
from priorfit.solvers.deviance import GroupColumns
from priorfit.solvers.variances import BlockSolver, GroupMaximum
from priorfit.summary.level_pass import Grouping
from priorfit.summary.levels import ONE, LevelSums

_FEW_GROUPS = 5
_NOT_CONVERGED = (
    "The search for the variances has NOT converged. Let fewer effects vary, or check that the "
    "response varies within the groups."
)


@dataclass(frozen=True, eq=False)
class Groups(Term):
    regression: Regression
    known_sigma: float | None = None
    stated: Mapping[str, Univariate] = field(default_factory=dict)  # priors of sds, as given
    defaults: Mapping[str, Univariate] | None = None  # if they are not to follow the rows

    kind = "group effects such as (1 | g)"

    @property
    def sums(self) -> LevelSums:
        self.regression.summary  # noqa: B018 (it refuses a fit without rows)
        assert self.regression.levels
        return self.regression.levels

    @cached_property
    def factors(self) -> list[Varying]:
        """In the order of the formula."""
        terms = self.regression.design.formula.pooled
        labels = dict.fromkeys(each.label for each in terms)
        return [self._varying([each for each in terms if each.label == label]) for label in labels]

    def _varying(self, terms: list[Grouped]) -> Varying:
        label, account = terms[0].label, self.regression.account
        values = [value for factor, value in self.sums.blocks if factor == label]
        names, blocks, matrices = list[str](), [], []
        for term in terms:
            own = {
                i: (t, j, levels[1:])
                for i, (t, j, levels) in enumerate(values)
                if levels[:1] == (term.within.text,)
            }
            cells = {i: cell for i, cell in own.items() if cell[0] >= 0}
            coding = Coding(Design(term.within), account.kinds, cells.values(), account.declared)
            matrix = np.zeros((len(values), len(coding.names)))
            if term.intercept:
                matrix[values.index(ONE), 0] = 1.0
            for i in own.keys() - cells.keys():
                matrix[i, coding.dense[own[i][1]]] = 1.0
            matrix[list(cells)] = coding.of_cells(list(cells.values()))
            start, stop = len(names), len(names) + len(coding.names)
            size = stop - start if term.correlated else 1
            blocks += [slice(i, i + size) for i in range(start, stop, max(size, 1))]
            names += coding.names
            matrices.append(matrix)
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise FormulaError(
                f"{twice} varies by {label} in two terms. "
                f"For a slope alone, write (0 + x | {label})."
            )
        columns = dict(zip(values, np.hstack(matrices), strict=True))
        return Varying(label, len(self.sums.levels[label]), names, columns, blocks)

    @property
    def names(self) -> list[str]:
        return [name for each in self.factors for name in each.component_names]

    def under(self, priors: Priors, sigma: Sigma) -> tuple["Groups", Named]:
        named, stated = by_name(priors), dict[str, Any]()
        sds = [name for each in self.factors for name in each.sd_names]
        if named:
            check_names(named, [*self.regression.coding.prior_names(), *sds])
        for key, prior in list(named.items()):
            own = [name for name in parts(key) if prior_key(name) in map(prior_key, sds)]
            if own and not (on_positives(prior) and len(own) == len(parts(key))):
                raise PriorError(
                    f"{prior!r} does not suit {key}. Try Cauchy(0, 1) or Exponential(1)."
                )
            if own:
                stated |= dict.fromkeys(own, named.pop(key))
        known = sigma if isinstance(sigma, float) else None
        if (known, stated) == (self.known_sigma, self.stated):
            return self, named
        return Groups(self.regression, known, stated), named

    def without(self, row: Chunk, regression: Regression) -> "Groups":
        return replace(self, regression=regression, defaults=self._defaults)

    @property
    def given(self) -> dict[str, Univariate | float]:
        return dict(self.stated)

    @cached_property
    def basis(self) -> Floats:
        return self.regression.fit.basis

    @cached_property
    def system(self) -> System:
        """It is checked here, on first use, since a few rows may be saved and updated later."""
        regression, basis = self.regression, self.basis
        rss, shift = regression.fit.rss[0], regression.summary.shift[0]
        if not (rss or self.known_sigma):
            raise EstimateError(
                "The fixed terms fit the rows exactly, which leaves nothing to pool."
            )
        columns = regression.coding.on_summary(regression.summary, basis[:-1])
        # The summary's columns are about its shift, where the last row gives the fitted value.
        columns[0] = basis[-1] if regression.coding.intercept else shift @ columns[: len(shift)]
        residual = -columns[:, 0]
        residual[[0, len(shift) - 1]] += shift[-1], 1.0
        if regression.coding.intercept:  # residuals add to zero, however far y is from the origin
            totals = regression.summary.gram.high[0, 0]
            residual[0] = -(totals[1:] @ residual[1:]) / totals[0]
        columns = np.column_stack([columns[:, 1:], residual if rss else np.zeros(len(residual))])
        return build_system(self.factors, self.sums, columns, rss, regression.n, self.known_sigma)

    def _maximum(self, restricted: bool) -> GroupMaximum:
        constant = self.regression.summary.log_weight[0] / 2
        if restricted:
            constant += self.regression.fit.log_volume()[0]
        found = GroupMaximum(self.system, restricted, constant)
        # What the groups leave of y is a difference of sums, and has lost its digits by 1e-9.
        if not found.state.padded[0] > 1e-9 * self.system.gram[-1, -1]:
            raise EstimateError(
                "The groups differ over 30,000 times as much as the noise within them, so pooling "
                "would change nothing. Check sigma, or use fixed effects, as in y ~ x | g."
            )
        if not found.converged:
            warnings.warn(_NOT_CONVERGED, stacklevel=2)
        return found

    @cached_property
    def maximum(self) -> GroupMaximum:
        return self._maximum(self.regression.design.reml)

    @cached_property
    def _by_ml(self) -> GroupMaximum:
        return self._maximum(False) if self.regression.design.reml else self.maximum

    def ml_loglik(self) -> float:
        return self._by_ml.loglik

    @cached_property
    def centred(self) -> list[bool]:
        """An intercept's default prior is for the mean x, so the origin of x changes nothing."""
        stated = set(map(prior_key, self.stated))
        return [prior_key(f"sd({each.label})") not in stated for each in self.factors]

    @cached_property
    def _defaults(self) -> Mapping[str, Univariate]:
        """A half t whose scale would explain all of the spread of y."""
        if self.defaults:
            return self.defaults
        fit, found = self.regression.fit, {}
        squares = fit.centred_ss[0] if fit.spans_constant[0] else fit.total_ss[0]
        squares = max(squares, self.system.padding * self.regression.n)
        for each, own, centred in zip(
            self.factors, self.system.whitenings, self.centred, strict=True
        ):
            sizes = np.linalg.norm(own.root if centred else own.matrix, axis=1)
            for name, size in zip(each.sd_names, sizes, strict=True):
                found[name] = StudentT(3, 0, size * np.sqrt(squares / each.size), lower=0)
        return found

    @cached_property
    def priors(self) -> dict[str, Any]:
        stated = {prior_key(name): on_positives(prior) for name, prior in self.stated.items()}
        found = {name: stated.get(prior_key(name)) or own for name, own in self._defaults.items()}
        for each in self.factors:
            for name in each.sd_names:
                if not found[name].proper and each.size <= 3:
                    raise EstimateError(
                        f"With so few groups, {name} needs a proper prior, such as Cauchy(0, 1)."
                    )
        return found

    def solver(self, noise: Noise) -> BlockSolver:
        priors: dict[str, Any] = self.priors | {"sigma": None if self.known_sigma else noise}
        return BlockSolver(self.maximum, self.basis, self.centred, priors)

    @property
    def rows_per_run(self) -> int:
        dense = 0 if self.system.is_sparse else self.system.effects
        return 4_000_000 // (self.system.p + dense + 100)

    def columns(self, rows: Chunk, loadings: Floats) -> GroupColumns:
        design, kinds = self.regression.design, self.regression.account.kinds
        groupings = Encoder(design, rows).groupings(design.formula.pooled, kinds)
        levels, values = {}, {}
        for i, (factor, own) in enumerate(zip(self.factors, groupings, strict=True)):
            if unseen := own.values.keys() - factor.values.keys():
                level = ":".join(min(unseen)[2][1:])
                raise DataError(f"The level {level!r} was not fitted. Use one that was.")
            levels[i] = self._positions(own)[own.codes]
            values[i] = np.zeros((len(own.codes), len(factor.names)))
            for value, weights in zip(
                factor.values, self.system.whitenings[i].columns, strict=True
            ):
                if value in own.values:
                    column = own.values[value]
                    origin = self.sums.origins.get((factor.label, value), 0.0)
                    values[i] += weights if column is None else np.outer(column - origin, weights)
        return GroupColumns(self.system, loadings, levels, values)

    def population(self, rows: Chunk, loadings: Floats) -> GroupColumns:
        return GroupColumns(self.system, loadings, {}, {})

    def _positions(self, grouping: Grouping) -> Ints:
        """Number new groups from -1 down. One is new only if it is no known one spelt otherwise."""
        label = grouping.label
        positions = self.sums.positions(label, grouping.levels)
        new = np.flatnonzero(positions < 0)
        factors = next(each.factors for each in self.regression.groupings if each.label == label)
        if len(new) and all(factor.options.ignore_case is None for factor in factors):
            spelt = {plain(level): level for level in self.sums.levels[label]}
            for level in (grouping.levels[i] for i in new):
                if twin := spelt.get(plain(level)):
                    raise DataError(
                        f"{label} has the level {level!r}, and the fit has {twin!r}. Spell it "
                        "alike for that group, or quite differently for a new one."
                    )
        positions[new] = -1 - np.arange(len(new))
        return positions

    def facts(self) -> dict[str, Any]:
        return {"groups": {each.label: each.size for each in self.factors}}

    def heading(self) -> tuple[list[str], list[str]]:
        counts = [f"{each.size:,} of {each.label}" for each in self.factors]
        return [self.regression.design.formula.text], counts

    def notes(self, mode: Floats) -> Iterator[str]:
        maximum = self.maximum
        if not maximum.converged:
            yield f"! {_NOT_CONVERGED}"
        if maximum.tied.any():
            tied = listing(np.array([*self.names, "sigma"])[maximum.tied].tolist())
            yield (
                f"! {tied} cannot be told apart by these rows, so they have no MLE, and their "
                "posterior rests on the priors. Remove a term that repeats another, or one whose "
                "effects never vary within a group."
            )
        found = zip(self.names, maximum.components, strict=True)
        if zero := [name for name, value in found if name.startswith("sd(") and value == 0]:
            yield (
                f"! The MLE of {listing(zero)} collapses to zero: the groups differ no more than "
                "by chance. The MAP and the posterior allow that they differ."
            )
        for each, (root,) in zip(self.factors, maximum.state.roots, strict=True):
            if root.any(axis=0).sum() < root.any(axis=1).sum() and not maximum.tied.any():
                yield (
                    f"! At the MLE the effects by {each.label} are perfectly correlated, because "
                    "the rows cannot tell. Use the MAP, or write || for no correlation."
                )
            if each.size < _FEW_GROUPS:
                yield (
                    f"! {each.label} has only {each.size} groups, too few to learn their spread "
                    f"well. The prior on {each.sd_names[0]} matters, and the MLE's errors may be "
                    "too small."
                )
        for each, own, centred in zip(
            self.factors, self.system.whitenings, self.centred, strict=True
        ):
            if centred and np.triu(own.pivot, 1).any():
                yield f"The priors of sd({each.label}) and its correlations are for the mean x."
