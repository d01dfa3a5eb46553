"""How often each check fails, on clean rows and on faulty ones: python -m calibration.alarms"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

from priorfit import Fit, fit, gp

SIZES = (5, 10, 30, 1000)
Maker = Callable[..., Fit]

# Each has its way of fitting, the rows per group, and its numbers of rows.
MODELS: dict[str, tuple[Maker, int, tuple[int, ...]]] = {
    "line": (lambda rows, **more: fit("y ~ x", rows, **more), 0, SIZES),
    "absorbed pairs": (lambda rows, **more: fit("y ~ x | g", rows, **more), 2, (30, 1000)),
    "pooled pairs": (lambda rows, **more: fit("y ~ x + (1 | g)", rows, **more), 2, (30, 1000)),
    "pooled fives": (lambda rows, **more: fit("y ~ x + (1 | g)", rows, **more), 5, (30, 1000)),
    "meta-analysis": (lambda rows, **_: fit("y ~ x + (1 | g)", rows, sigma=1), 1, (10, 30)),
    "process": (lambda rows, **more: gp("y ~ x", rows, **more), 0, (10, 30)),
}


def clean_rows(name: str, n: int, random: np.random.Generator) -> pd.DataFrame:
    """The noise has sd 1, and group effects have sd 2."""
    each, x = MODELS[name][1], random.uniform(-1, 1, n)
    g = np.arange(n) // max(each, 1)
    y = (4 * np.sin(3 * x) if name == "process" else x) + random.normal(size=n)
    return pd.DataFrame({"x": x, "g": g, "y": y + (random.normal(0, 2, n)[g] if each else 0)})


def false_alarms(name: str, n: int, sets: int, notes: bool = True) -> "pd.Series[float]":
    make, random, found = MODELS[name][0], np.random.default_rng(n), []
    for _ in range(sets):
        rows = clean_rows(name, n, random)
        alarms = {c.assumption: c.holds is False for c in make(rows).check(rows).each}
        if notes:
            alarms["stated sigma"] = bool(make(rows, sigma=1).check(rows).stated_sigma)
            alarms["new rows"] = _disagrees(make, rows, 0.0)
        found.append(alarms)
    return pd.DataFrame(found).mean()


def _disagrees(make: Maker, rows: pd.DataFrame, offset: float) -> bool:
    first = len(rows) * 2 // 3
    later = rows[first:].assign(y=rows.y[first:] + offset)
    notes = make(rows[:first]).update(later)._model.regression.account.notes
    return any("disagree" in note for note in notes)


def power(name: str, n: int, sets: int) -> "pd.Series[float]":
    """The faults: 6 x^2, one row off by 8, a sigma 3 times too small, new rows off by 10."""
    make, random, found = MODELS[name][0], np.random.default_rng(n), []
    for _ in range(sets):
        rows = clean_rows(name, n, random)
        bent, slipped = rows.assign(y=rows.y + 6 * rows.x**2), rows.copy()
        slipped.loc[2, "y"] += 8
        alarms = {
            "linearity": make(bent).check(bent).linearity.where == ("x",),
            "outliers": 2 in make(slipped).check(slipped).outliers.where,
            "stated sigma": bool(make(rows, sigma=1 / 3).check(rows).stated_sigma),
            "new rows": _disagrees(make, rows, 10.0),
        }
        found.append(alarms)
    return pd.DataFrame(found).mean()


def main(sets: int) -> None:
    """Lines are quick to fit, and get five times as many sets."""
    cases = [(name, n) for name, (_, _, sizes) in MODELS.items() for n in sizes]
    for measure in (false_alarms, power):
        table = {
            (name, n): measure(name, n, 5 * sets if name == "line" else sets) for name, n in cases
        }
        print(measure.__name__, (100 * pd.DataFrame(table).T).round(1).to_string(), sep="\n")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
