"""Limits that stop a slip from taking all the memory. Each is checked before the work is done."""

from collections.abc import Mapping

from priorfit.errors import FormulaError

MOST_COLUMNS = 5_000  # coefficients, counting every level of a factor
MOST_SHOWN_LEVELS = 2_000  # a factor with more is absorbed as fixed effects, if it can be
MOST_LEVELS = 20_000_000  # of fixed effects and groups
MOST_SLOPES = 20  # effects that vary by one grouping, counting every level of a factor
LARGEST_VALUE = 1e100  # its square, summed over any number of rows, still fits a float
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
            "Leave out identifiers, merge rare levels, use fewer interactions, or absorb a large "
            "factor as fixed effects, as in y ~ x | firm."
        )


def check_levels(sizes: Mapping[str, int]) -> None:
    """Check the columns of each factor that is summed by level. All but one are solved densely."""
    largest = max(sizes, key=sizes.__getitem__)
    if sizes[largest] > MOST_LEVELS:
        raise FormulaError(
            f"{largest} has over {MOST_LEVELS:,} levels, which is the limit. Merge some."
        )
    if (rest := sum(sizes.values()) - sizes[largest]) > MOST_COLUMNS:
        raise FormulaError(
            f"One factor ({largest}) may have any number of effects, but the others have {rest:,} "
            f"or more between them, and the limit is {MOST_COLUMNS:,}. Merge or leave out some."
        )


def check_slopes(count: int, factor: str) -> None:
    if count > MOST_SLOPES:
        raise FormulaError(
            f"Over {MOST_SLOPES} effects vary by {factor}, which is the limit. Use fewer slopes. "
            f"For a factor f with many levels, write (1 | {factor}) + (1 | {factor}:f)."
        )


def check_groups(groups: int, columns: int) -> None:
    if groups * columns**2 > MOST_GROUP_PRODUCTS:
        raise FormulaError(
            f"{groups:,} groups of {columns:,} columns need over {MOST_GROUP_PRODUCTS:,} "
            "cross-products, which is the limit. Use fewer terms, or fit the groups in batches."
        )
