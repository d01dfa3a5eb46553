"""The errors that input can cause, and help in wording them."""

from collections.abc import Iterable
from difflib import get_close_matches


class PriorfitError(ValueError):
    """Base of every error that input can cause. The message gives the cause and the remedy."""


class DataError(PriorfitError):
    """The rows cannot be read or used."""


class FormulaError(PriorfitError):
    """The formula is malformed, too large, or names something that does not exist."""


class PriorError(PriorfitError):
    """A prior or sigma is invalid, or matches no coefficient."""


class EstimateError(PriorfitError):
    """The quantity that was asked for does not exist for these rows and priors."""


class ExtrapolationWarning(UserWarning):
    """Some predicted rows lie far outside the fitted ones. `Fit.extrapolation` marks each."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Return the first few names, quoted, and the number of the rest."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def suggestion(name: str, known: Iterable[str], most: int = 12) -> str:
    """Return sentences that offer the nearest known name, then the others."""
    by_lower_case = {other.lower(): other for other in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    guess = f"Did you mean {by_lower_case[nearest[0]]!r}? " if nearest else ""
    return f"{guess}Choose from: {listing(by_lower_case.values(), most)}."


def plural(count: int, noun: str) -> str:
    """Return '1 row' or '1,200 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
