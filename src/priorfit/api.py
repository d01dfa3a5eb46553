"""The functions that fit. They only wire the layers together."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Number
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from priorfit.data.frames import is_frame
from priorfit.data.names import tidy
from priorfit.data.source import Source
from priorfit.design.design import SIGMAS, VALUES, WEIGHTS, Design
from priorfit.design.formula import Formula, parse, plain_formula
from priorfit.errors import DataError, FormulaError, PriorError, listing
from priorfit.fits.fit import Clusters, Fit, SigmaLike
from priorfit.fits.groups import Batch, GroupFits, batches_of
from priorfit.fits.storage import load_model
from priorfit.model.model import Model
from priorfit.model.regression import Regression
from priorfit.model.survey import mean_formula, process_model
from priorfit.priors.assignment import (
    Named,
    Priors,
    Sigma,
    by_name,
    checked_sigma,
    parts,
    solved_together,
)
from priorfit.priors.kernels import Kernel
from priorfit.priors.prior import Prior
from priorfit.priors.text import is_prior, parse_kernel
from priorfit.results.robust import Errors
from priorfit.scan.inputs import (
    Data,
    FilePath,
    PerRow,
    as_matrix,
    check_paired,
    cluster_columns,
    named_frame,
    source_for,
    with_arrays,
)
from priorfit.scan.passes import (
    tally_each,
    tally_groups,
    tally_source,
    with_dot,
    with_fixed_states,
    with_states,
)
from priorfit.scan.tally import Account, Tally, with_absorbable
from priorfit.summary.rows import Rows
from priorfit.summary.summarise import NotFiniteError, summarise


def fit(
    formula: str,
    data: Data,
    *,
    priors: Priors = None,
    sigma: SigmaLike = None,
    weights: PerRow = None,
    errors: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
    reml: bool = True,
) -> Fit:
    """Fit a linear model with normal errors, by maximum likelihood and under priors.

    Args:
        formula: such as "log(wage) ~ educ + region", "y ~ x | firm" or "y ~ x + (1 | school)".
        data: a pandas, Polars, Arrow or Dask frame, a dict of columns, a path, a glob, a `File`,
            or a list or iterator of those.
        priors: {coefficient, term or tuple: prior}, or one prior for every slope. Text such as
            "6 +- 0.1" or "normal(6, 0.1)" spells a prior.
        sigma: the noise sd if it is known (a number, or a column or array), or its prior.
        weights: a column or array of precision weights.
        errors: "HC0" to "HC3" or "HAC" (Newey-West, with `lags`), for robust errors.
        cluster: one or two columns or arrays, for clustered errors of the MLE.
        reml: with terms such as (1 | school), whether the MLE is the restricted one.

    Returns:
        A `Fit`. Print it for the table, or read `mle`, `map` and `posterior`.

    Raises:
        PriorfitError: for any input that cannot be used. The message gives the remedy.

    >>> from priorfit import Normal
    >>> rows = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 5, 4, 7]}
    >>> line = fit("y ~ x", rows, priors={"x": Normal(0.5, 0.2)})
    >>> print(f"{line.mle.coef['x']:.3f} {line.map.coef['x']:.3f}")
    1.029 0.704
    """
    named = by_name(priors)
    design, known, arrays = _design(_parsed(formula), sigma, weights)
    design = replace(design, reml=bool(reml) or not design.formula.pooled)
    return _fitted(design, source_for(design, data, **arrays), named, known, errors, cluster, lags)


def fit_arrays(
    X: "ArrayLike | Data",
    y: ArrayLike,
    *,
    intercept: bool = True,
    names: Sequence[str] | None = None,
    priors: Priors = None,
    sigma: SigmaLike = None,
    weights: PerRow = None,
    errors: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
) -> Fit:
    """Fit y (n,) on the columns of X (n, p), which are named x0, x1, ... unless X names them.

    Args:
        X: a matrix, or a frame of numbers.
        y: the response.
        intercept: whether to add a constant.
        names: of the columns, for priors and tables.
        sigma: a number or an array (n,) if it is known, or its prior.
        weights, cluster: arrays (n,). The other arguments are as in `fit`.

    Returns:
        A `Fit`, whose methods take further rows as `X, y` too.

    >>> fit_arrays([[1], [2], [3]], [2, 4, 7]).mle.coef.round(3).to_dict()
    {'Intercept': -0.667, 'x0': 2.5}
    """
    named = by_name(priors)
    check_paired(X, y=y, weights=weights, sigma=sigma, cluster=cluster)
    if frame := named_frame(X):
        own = frame.names(())
        names = _column_names(own if names is None else names, len(own))
        X = dict(zip(names, frame.columns(own).values(), strict=True))
    else:
        X = as_matrix(X)
        names = _column_names(names, X.shape[1])
    response = next(name for name in ("y", "(y)", "(response)") if name not in names)
    design, known, arrays = _design(
        plain_formula(response, tuple(names), bool(intercept)), sigma, weights
    )
    design = replace(design, entry="arrays")
    extras = design.noise_columns or errors or cluster is not None or lags is not None
    if _is_numeric(X) and _is_numeric(y) and X.size and y.shape == X.shape[:1] and not extras:
        with suppress(NotFiniteError):  # the general path drops or names the values at fault
            summary = summarise(Rows([X[None], y[None, :, None]], [], None))
            account = Account(dict.fromkeys([*names, response], "number"))
            return Fit(Model(Regression(design, Tally(summary, account)), named, known).checked())
    return _fitted(design, source_for(design, X, y, **arrays), named, known, errors, cluster, lags)


def mean(
    values: "ArrayLike | str",
    *,
    prior: Prior | str | None = None,
    sigma: SigmaLike = None,
    weights: PerRow = None,
    data: "Data | None" = None,
    errors: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
) -> Fit:
    """Estimate a mean, whose coefficient is called "mean".

    Args:
        values: a sequence of numbers, or the name of a column of `data`.
        prior: of the mean, such as Normal(6, 0.1) or "6 +- 0.1". The rest are as in `fit`.

    Returns:
        A `Fit`.

    >>> from priorfit import Normal
    >>> pencils = mean([6.3, 6.5, 6.2, 6.6, 6.4], prior=Normal(6, 0.1), sigma=0.2)
    >>> print(f"{pencils.mle.coef['mean']:.4f} {pencils.map.coef['mean']:.4f}")
    6.4000 6.2222
    """
    named = by_name(None if prior is None else {"mean": prior})
    if isinstance(values, str) == (data is None) or is_frame(values):
        raise DataError(
            "Pass one sequence of numbers, or a column's name and its data, "
            "as in mean('length', data='pencils.csv')."
        )
    formula = plain_formula(VALUES if data is None else tidy(str(values)), (), intercept=True)
    design, known, arrays = _design(formula, sigma, weights)
    design = replace(design, entry="mean")
    source = source_for(design, values if data is None else data, **arrays)
    return _fitted(design, source, named, known, errors, cluster, lags)


def fit_by(
    formula: str,
    data: Data,
    *,
    by: str | Sequence[str],
    priors: Priors = None,
    sigma: SigmaLike = None,
    weights: PerRow = None,
) -> GroupFits:
    """Fit the model apart in each group of rows that agree in the columns `by`.

    Args:
        by: one or more columns. The other arguments are as in `fit`, and apply to every group.

    Returns:
        `GroupFits`: a mapping from each group's key to its `Fit`, with one `table()` of them all.

    >>> rows = {"box": ["a", "a", "b", "b"], "length": [6.2, 6.4, 7.0, 7.4]}
    >>> fit_by("length ~ 1", rows, by="box").table()["mle"].round(1).tolist()
    [6.3, 7.2]
    """
    named = by_name(priors)
    keys = tuple(dict.fromkeys(by)) if isinstance(by, list | tuple) else (by,)
    if not keys or not all(isinstance(key, str) for key in keys):
        raise DataError("by must name one or more columns, as in by='box' or by=['site', 'year'].")
    design, known, arrays = _design(_parsed(formula), sigma, weights)
    if design.formula.absorbed or design.formula.pooled:
        raise FormulaError("fit_by takes no | in its formula. Write the factor as a term.")
    source = source_for(design, data, **arrays)
    design, account = with_dot(design, source, keys)
    fixed, pending = with_fixed_states(design)
    if pending:  # each group has its own centre or basis, as a separate fit would
        labels, results, account = tally_each(design, source, keys)
        batches = [Batch(np.array([i]), *result) for i, result in enumerate(results)]
    else:
        tally = tally_groups(fixed, source, keys)
        if tally.summary is None or tally.keys is None:
            raise tally.account.no_rows()
        labels, batches, account = (
            tally.keys,
            batches_of(fixed, tally.summary, solved_together(named, known)),
            account.merge(tally.account),
        )
    return GroupFits(keys, labels, batches, account, named, known)._checked()


def gp(
    formula: str,
    data: Data,
    *,
    kernel: Kernel | str | None = None,
    mean: str = "1",
    priors: Mapping[Any, Prior | str | float] | None = None,
    sigma: SigmaLike = None,
    weights: PerRow = None,
    method: str = "auto",
) -> Fit:
    """Fit a Gaussian process: y = a linear mean + a smooth function of some inputs + noise.

    Args:
        formula: the response and the numeric inputs, such as "y ~ x1 + x2".
        kernel: a kernel or its spelling, such as "se + periodic(period=1)". By default "se".
        mean: the right side of a linear formula. "1" is a constant, and "0" is none.
        priors: by hyperparameter, a prior or a fixed number; by coefficient of the mean, a prior.
        method: "exact", "approximate", or "auto", which is exact for a few thousand rows.
        data, sigma, weights: as in `fit`.

    Returns:
        A `Fit`, which lists the kernel's hyperparameters before the mean's coefficients. Its
        predictions carry their uncertainty.

    >>> rows = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [0.9, 1.0, 0.1, -0.8, -0.9, -0.3, 0.6, 1.0]}
    >>> print(f"{gp('y ~ x', rows).predict({'x': [4.5]})['mean'][0]:.1f}")
    -0.9
    """
    if isinstance(kernel, str | None):
        kernel = parse_kernel("se" if kernel is None else kernel)
    if not (isinstance(kernel, Kernel) and isinstance(priors, Mapping | None)):
        raise PriorError("Give a kernel such as Matern(1.5), and priors such as {'amplitude': 2}.")
    design, known, arrays = _design(_parsed(formula), sigma, weights)
    source = source_for(design, data, **arrays)
    design, mean = with_dot(design, source)[0], str(mean).strip().removeprefix("~").strip()
    design = with_states(replace(design, formula=mean_formula(design.formula, mean)), source)
    return Fit(process_model(formula, mean, kernel, design, source, priors, known, method))


def load(path: FilePath) -> Fit:
    """Read a fit that `Fit.save` or `--save` wrote, in this release or any earlier one.

    Nothing in the file is ever run.

    Raises:
        PriorfitError: if the file is missing, damaged, or from a later release.
    """
    return Fit(load_model(path))


def _is_numeric(array: object) -> TypeGuard[np.ndarray]:
    return type(array) is np.ndarray and array.dtype.kind in "fiub"


def _parsed(formula: str) -> Formula:
    if not isinstance(formula, str):
        raise FormulaError("The formula comes first and is text, as in fit('y ~ x', data).")
    return parse(formula)


def _design(formula: Formula, sigma: Any, weights: Any) -> tuple[Design, Sigma, dict[str, Any]]:
    """Return the design, sigma if it is one number, and the arrays that hold a value per row."""
    spelt = isinstance(sigma, str) and is_prior(sigma)
    single = sigma is None or spelt or isinstance(sigma, Number | Prior)
    given = {"weights": weights, "sigma": None if single else sigma}
    arrays = {key: value for key, value in given.items() if not isinstance(value, str | None)}
    columns = given | {
        key: name for key, name in (("weights", WEIGHTS), ("sigma", SIGMAS)) if key in arrays
    }
    design = Design(formula, columns["weights"], columns["sigma"])
    return design, checked_sigma(sigma) if single else None, arrays


def _fitted(
    design: Design,
    source: Source,
    priors: Named,
    sigma: Sigma,
    errors: str | None,
    cluster: Any,
    lags: int | None,
) -> Fit:
    clusters, arrays = cluster_columns(cluster)
    design, source = replace(design, clusters=clusters), with_arrays(source, arrays)
    asked = Errors.of(errors, bool(clusters), lags)
    asked.check(source)
    design, account = with_dot(design, source) if design.entry == "formula" else (design, Account())
    if clusters or design.groupings:  # each piece costs time for every level in it
        source = source.in_long_runs()
    if asked.robust:
        source = source.for_two_passes(design.requests({}))
    design = with_absorbable(with_states(design, source), (n for key in priors for n in parts(key)))
    tally = tally_source(design, source)
    tally = replace(tally, account=account.merge(tally.account))
    return Fit(Model.of(Regression(design, tally), priors, sigma))._with_robust(source, asked)


def _column_names(names: Sequence[str] | None, count: int) -> list[str]:
    if names is None:
        return [f"x{i}" for i in range(count)]
    names = [tidy(str(name)) for name in names]
    if len(names) != count or len(set(names)) < count:
        raise DataError(
            f"X has {count} columns, so it needs {count} different names, not {listing(names)}."
        )
    return names
