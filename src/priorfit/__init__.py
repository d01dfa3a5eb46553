"""Maximum likelihood and maximum a posteriori estimates side by side, for normal errors."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from priorfit.api import fit, fit_arrays, fit_by, gp, load, mean
    from priorfit.data.options import File
    from priorfit.errors import ExtrapolationWarning, PriorfitError
    from priorfit.examples import example_path
    from priorfit.fits.comparison import anova, compare, log_bayes_factor
    from priorfit.fits.fit import Fit, GaussianProcess, merge
    from priorfit.fits.groups import GroupFits
    from priorfit.fits.table import tabulate
    from priorfit.priors.distributions import (
        Between,
        Cauchy,
        Flat,
        Horseshoe,
        Laplace,
        Normal,
        StudentT,
        Uniform,
    )
    from priorfit.priors.joint import EmpiricalBayes, MultivariateNormal, NormalInverseGamma, Weak
    from priorfit.priors.kernels import (
        Linear,
        Matern,
        Periodic,
        RationalQuadratic,
        SquaredExponential,
    )
    from priorfit.priors.positive import Exponential, Gamma, InverseGamma, LogNormal

__version__ = "0.1.0"
__all__ = [
    "Between",
    "Cauchy",
    "EmpiricalBayes",
    "Exponential",
    "ExtrapolationWarning",
    "File",
    "Fit",
    "Flat",
    "Gamma",
    "GaussianProcess",
    "GroupFits",
    "Horseshoe",
    "InverseGamma",
    "Laplace",
    "Linear",
    "LogNormal",
    "Matern",
    "MultivariateNormal",
    "Normal",
    "NormalInverseGamma",
    "Periodic",
    "PriorfitError",
    "RationalQuadratic",
    "SquaredExponential",
    "StudentT",
    "Uniform",
    "Weak",
    "anova",
    "compare",
    "example_path",
    "fit",
    "fit_arrays",
    "fit_by",
    "gp",
    "load",
    "log_bayes_factor",
    "mean",
    "merge",
    "tabulate",
]

# Names load on first use, so that `priorfit --help` does not wait for pandas and SciPy.
_MODULES = {
    "api": ("fit", "fit_arrays", "fit_by", "gp", "load", "mean"),
    "data.options": ("File",),
    "errors": ("ExtrapolationWarning", "PriorfitError"),
    "examples": ("example_path",),
    "fits.comparison": ("anova", "compare", "log_bayes_factor"),
    "fits.fit": ("Fit", "GaussianProcess", "merge"),
    "fits.groups": ("GroupFits",),
    "fits.table": ("tabulate",),
    "priors.distributions": (
        *("Between", "Cauchy", "Flat", "Horseshoe"),
        *("Laplace", "Normal", "StudentT", "Uniform"),
    ),
    "priors.joint": ("EmpiricalBayes", "MultivariateNormal", "NormalInverseGamma", "Weak"),
    "priors.kernels": ("Linear", "Matern", "Periodic", "RationalQuadratic", "SquaredExponential"),
    "priors.positive": ("Exponential", "Gamma", "InverseGamma", "LogNormal"),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"priorfit.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'priorfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
