"""Limits that stop a slip from taking all the memory. Each is checked before the work is done."""

from priorfit.errors import FormulaError

MOST_COLUMNS = 5_000  # coefficients, counting every level of a factor
MOST_CHARACTERS = 200_000
DEEPEST_NESTING = 30
MOST_IN_INTERACTION = 8
MOST_IN_BASIS = 200  # degree or df of a polynomial or spline
FEWEST_IDENTIFIERS = 500  # rows, all with different labels, that make a column an ID
MOST_GROUP_PRODUCTS = 200_000_000  # groups times columns squared


def check_columns(count: int, cause: str) -> None:
    if count > MOST_COLUMNS:
        raise FormulaError(
            f"{cause} needs {count:,} coefficients or more, and the limit is {MOST_COLUMNS:,}. "
            "Leave out identifiers, merge rare levels, or use fewer interactions."
        )


def check_groups(groups: int, columns: int) -> None:
    if groups * columns**2 > MOST_GROUP_PRODUCTS:
        raise FormulaError(
            f"{groups:,} groups of {columns:,} columns need over {MOST_GROUP_PRODUCTS:,} "
            "cross-products, which is the limit. Use fewer terms, or fit the groups in batches."
        )
