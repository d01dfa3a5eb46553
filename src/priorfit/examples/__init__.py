"""Small data sets that ship with the package. CREDITS.md says where they come from."""

from pathlib import Path

from priorfit.errors import DataError, suggestion


def example_path(name: str) -> Path:
    """Return the path of a shipped CSV file: "pencils" or "penguins".

    >>> example_path("pencils").name
    'pencils.csv'
    """
    known = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.csv"))}
    if name not in known:
        raise DataError(f"There is no example {name!r}. {suggestion(name, known)}")
    return known[name]
