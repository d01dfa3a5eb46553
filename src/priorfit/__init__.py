"""Maximum likelihood and maximum a posteriori estimates side by side, for normal errors."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from priorfit.api import fit, fit_arrays, fit_by, mean
    from priorfit.data.options import File
    from priorfit.errors import PriorfitError
    from priorfit.examples import example_path
    from priorfit.priors.distributions import Flat, Normal
    from priorfit.results.fit import Fit, load, merge
    from priorfit.results.groups import GroupFits

__version__ = "0.1.0"
__all__ = [
    "File",
    "Fit",
    "Flat",
    "GroupFits",
    "Normal",
    "PriorfitError",
    "example_path",
    "fit",
    "fit_arrays",
    "fit_by",
    "load",
    "mean",
    "merge",
]

# Names load on first use, so that `priorfit --help` does not wait for pandas and SciPy.
_MODULES = {
    "api": ("fit", "fit_arrays", "fit_by", "mean"),
    "data.options": ("File",),
    "errors": ("PriorfitError",),
    "examples": ("example_path",),
    "priors.distributions": ("Flat", "Normal"),
    "results.fit": ("Fit", "load", "merge"),
    "results.groups": ("GroupFits",),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"priorfit.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'priorfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
