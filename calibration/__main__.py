"""Print a table of how well 95% intervals hold, in percent, and exit with 1 if one does not.

Coefficients, components and predictions: the least and the most of a reference posterior's mass
that an interval holds, which must be 94% to 96%. Coverage: the share of truths drawn from the
priors that the intervals hold, which must be 93% to 97%. A miss is in bold.
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from calibration import checks, robust
from calibration.cases import CASES
from calibration.checks import Rate

# Each gives, for one data set, whether a true prior is flagged and how well an interval holds.
RATES = {
    "five-groups": (checks.five_groups, "`mle.predict`"),
    "clusters-50": (robust.clusters, "the slope"),
    "unequal-variance": (robust.unequal_variance, "the slope"),
}
HEADER = ["Case", "Coefficients", "Components", "Predictions", "Reference ±", "Coverage", "Sets"]
QUICK_SETS = 20
QUICK_ERRORS = 2  # so few sets show only a rate that is this many errors beyond its limits


def marked(text, holds):
    return str(text) if holds else f"**{text}**"


def case_rows(name, quick, each):
    case = CASES[name]
    sets = min(case.sets, QUICK_SETS) if quick else case.sets
    references = each(partial(checks.masses, name), range(1 if quick else case.references))
    shares = each(partial(checks.covered, name), range(sets))
    yield  # all the work of all the cases is handed out before any is awaited
    found, errors = zip(*references, strict=True)
    row = [name]
    for kinds in checks.KINDS.values():
        own = [mass for one in found for (kind, _), mass in one.items() if kind in kinds]
        holds = all(checks.MASS[0] <= mass <= checks.MASS[1] for mass in own)
        row.append(marked(f"{100 * np.min(own):.1f}–{100 * np.max(own):.1f}", holds) if own else "")
    row.append(marked(f"{100 * max(errors):.2f}", max(errors) <= checks.REFERENCE_ERROR))
    if sets:
        rate = Rate.of(list(shares))
        yield [*row, marked(rate, rate.within(checks.COVERAGE, QUICK_ERRORS * quick)), str(sets)]
    else:
        yield [*row, "", ""]


def rate_rows(name, quick, each):
    (outcome, interval), sets = RATES[name], 100 if quick else 1500
    results = each(outcome, range(sets))
    yield
    flags, held = zip(*results, strict=True)
    for label, values, limits in (
        ("false conflicts (3% to 7%)", flags, checks.FALSE_CONFLICTS),
        (interval, held, checks.COVERAGE),
    ):
        rate = Rate.of(values)
        cell = marked(rate, rate.within(limits, QUICK_ERRORS * quick))
        yield [f"{name}: {label}", "", "", "", "", cell, str(sets)]


def run(names, quick, each=map):
    """Print the table, and return whether all is within its limits. `each` works as `map`."""
    jobs = [(rate_rows if name in RATES else case_rows)(name, quick, each) for name in names]
    for job in jobs:
        next(job)
    print(f"| {' | '.join(HEADER)} |\n|---|{'--:|' * (len(HEADER) - 1)}")
    holds = True
    for job in jobs:
        for row in job:
            print(f"| {' | '.join(row)} |", flush=True)
            holds &= not any(cell.startswith("**") for cell in row)
    return holds


def default_names(quick):
    return [*(name for name, case in CASES.items() if case.quick or not quick), *RATES]


def one_thread():
    os.environ["PRIORFIT_THREADS"] = "1"
    threadpool_limits(1)


def main():
    known = default_names(quick=False)
    parser = argparse.ArgumentParser("python -m calibration", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(known))
    parser.add_argument("--quick", action="store_true", help="small cases, on a few data sets")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(known):
        parser.error(f"There is no case {min(unknown)!r}. Choose from {', '.join(known)}.")
    names = arguments.cases or default_names(arguments.quick)
    pool = ProcessPoolExecutor(initializer=one_thread)
    try:
        return 0 if run(names, arguments.quick, pool.map) else 1
    finally:
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    sys.exit(main())
