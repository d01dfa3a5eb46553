"""What `Fit.mle`, `Fit.map` and `Fit.posterior` have in common."""

from dataclasses import dataclass

from priorfit.results.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class View:
    _model: Model

    def __repr__(self) -> str:
        public = ", ".join(name for name in dir(self) if not name.startswith("_"))
        return f"<{type(self).__name__}: {public}>"
