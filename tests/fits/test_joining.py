"""Rows that come twice, rows that disagree, and fits that cannot be compared."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

from priorfit import (
    PriorfitError,
    Weak,
    anova,
    compare,
    fit,
    fit_by,
    gp,
    load,
    log_bayes_factor,
    mean,
    merge,
    tabulate,
)

MAKERS = {
    "linear": lambda rows: fit("y ~ x + k", rows),
    "weighted": lambda rows: fit("log(y) ~ x", rows, weights="w"),
    "absorbed": lambda rows: fit("y ~ x | g", rows),
    "pooled": lambda rows: fit("y ~ x + (1 | g)", rows),
    "process": lambda rows: gp("y ~ x", rows),
}


@pytest.fixture
def table():
    random, i = np.random.default_rng(3), np.arange(90)
    x, g = random.uniform(0, 4, 90), i % 6
    y = 20 + x + random.normal(size=6)[g] + random.normal(size=90)
    k, w = np.where(i % 4, "a", "b"), random.uniform(1, 2, 90)
    return pd.DataFrame({"x": x, "g": g, "k": k, "w": w, "y": y, "v": random.normal(size=90)})


def said(result):
    return " ".join(note for note in result.notes if "disagree" in note)


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_the_same_rows_are_refused(table, make, tmp_path):
    a, b, c = table[:30], table[30:60], table[60:]
    make(a).update(b).update(c).save(tmp_path / "fit")
    saved, first = load(tmp_path / "fit"), make(a)
    for repeat in (
        lambda: saved.update(a),
        lambda: saved.update(b[::-1]),
        lambda: saved.update(table),
        lambda: merge([first, first]),
        lambda: merge([merge([first, make(b)]), make(c), make(b)]),
    ):
        with pytest.raises(PriorfitError, match="allow_repeats"):
            repeat()
    assert saved.update(b, allow_repeats=True).n == 120
    assert merge([first, first], allow_repeats=True).n == 60
    assert not said(saved)


def test_a_file_is_known_among_others(table, tmp_path):
    paths = [tmp_path / f"{i}.csv" for i in range(3)]
    for i, path in enumerate(paths):
        table[i::3].to_csv(path, index=False)
    with pytest.raises(PriorfitError, match="30 rows"):
        fit("y ~ x + k", paths[:2]).update(paths[1:])


@pytest.mark.parametrize(
    "values", [[3], [0.7312894], [1, 2, 3], [4, 5, 5, 3, 4], [0, 1] * 500, [0, 7] * 50, [2.5] * 40]
)
def test_discrete_values_may_agree_by_chance(values):
    assert mean(values).update(values[::-1]).n == 2 * len(values)
    assert merge([mean(values), mean(values)]).n == 2 * len(values)


def test_a_stream_of_ratings_is_never_refused():
    random, result = np.random.default_rng(0), fit("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 3]})
    for _ in range(150):
        result = result.update({"x": [1, 2, 3, 4], "y": random.integers(1, 6, 4)})
    assert result.n == 603


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_rows_that_disagree_leave_a_note(table, make, tmp_path):
    later = table[60:].assign(y=table.y[60:] + 12)
    make(table[:60]).update(later).save(tmp_path / "fit")
    assert said(load(tmp_path / "fit")).startswith("! ")
    assert "first 60: the next 30" in said(
        merge([make(table[:30]), make(table[30:60]), make(later)])
    )


def test_the_test_is_chows(table):
    rows = table.assign(new=table.index >= 60, y=table.y + 3 * (table.index >= 60))
    f = anova_lm(smf.ols("y ~ x", rows).fit(), smf.ols("y ~ x * new", rows).fit())["F"][1]
    assert f"F(2, 86) = {f:.1f}" in said(fit("y ~ x", rows[:60]).update(rows[60:]))
    assert said(mean([6.3, 6.5, 6.2, 6.6, 6.4]).update([64.0]))
    assert said(mean([6.3], sigma=0.2).update([8.3]))


def test_new_groups_may_have_effects_of_their_own(table):
    rows = table.assign(y=table.y + 10 * np.sin(table.g))
    assert not said(MAKERS["pooled"](rows[rows.g < 4]).update(rows[rows.g >= 4]))


def test_unlike_fits_are_refused(table):
    def made(formula, rows=table, **more):
        return fit(formula, rows, priors=Weak(), **more)

    ranks = table.assign(y=table.y.rank(), v=table.v.rank())
    scaled = table.assign(y=(table.y - table.y.mean()) / table.y.std())
    scaled["v"] = (table.v - table.v.mean()) / table.v.std()
    groups = fit_by("y ~ x", table, by="g", weights="w", priors=Weak())
    for pair in (
        (groups[0], groups[1]),
        (made("y ~ 1", table[:45], weights="w"), made("y ~ x", table[45:], weights="w")),
        (made("y ~ offset(x)", table[:45]), made("y ~ x + offset(x)", table[45:])),
        (made("scale(y) ~ 1"), made("scale(v) ~ x")),
        (made("y ~ 1", scaled), made("v ~ x", scaled)),
        (made("y ~ x", ranks), made("v ~ x + k", ranks)),
        (made("y ~ 1"), made("log(y) ~ x")),
    ):
        for ranking in (lambda *fits: compare(fits), log_bayes_factor, anova):
            with pytest.raises(PriorfitError, match="same rows and response"):
                ranking(*pair)
        assert tabulate(pair).statistics()[["aic", "bic"]].isna().all(axis=None)
        assert "AIC and BIC are left out" in tabulate(pair).to_text()


def test_the_same_rows_compare_under_any_model(table, tmp_path):
    fit("y ~ x", table[:40], weights="w").update(table[40:]).save(tmp_path / "fit")
    fits = [make(table) for name, make in MAKERS.items() if name != "weighted"]
    fits += [load(tmp_path / "fit"), fit("y ~ offset(x)", table[::-1]), mean(table.y.to_numpy())]
    assert tabulate(fits).statistics()["aic"].notna().all()
    blank = tabulate([fit("log(y) ~ x", table), *fits[:2]]).statistics()["aic"].isna()
    assert blank.tolist() == [True, False, False]
    assert len(anova(fit("scale(y) ~ 1", table), fit("scale(y) ~ x", table[::-1]))) == 2
