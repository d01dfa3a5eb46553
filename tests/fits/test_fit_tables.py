"""Fits side by side, in each format."""

import io
import json

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from numpy.testing import assert_allclose

from priorfit import Normal, PriorfitError, fit, tabulate

ODD = r"<b>|$a_1$ & 5% \input{x} [y](z)"


@pytest.fixture
def fits(rows):
    rows = rows.assign(g=rows.g.replace("d", "z" + ODD), **{"=1+1": rows.z})
    return {
        "@small": fit("y ~ x", rows, errors="HC1"),
        "large": fit("y ~ x + g + `=1+1`", rows, priors={"x": Normal(0.8, 0.05)}),
    }


def test_numbers_keep_every_digit(fits):
    table, large = tabulate(fits), fits["large"]
    assert table.to_frame()["large"]["map"].equals(large.map.coef)
    assert table.to_frame()["@small"]["se"].dropna().equals(fits["@small"].mle.se)
    stored = json.loads(table.to_json())["fits"]
    assert stored["large"]["coefficients"]["x"]["sd"] == large.posterior.sd["x"]
    assert (stored["@small"]["errors"], list(stored["@small"]["coefficients"])) == (
        "HC1",
        ["Intercept", "x"],
    )
    sheet = pd.read_csv(io.StringIO(table.to_csv()), index_col=0)
    assert_allclose(
        sheet["large mle"][["x", "(aic)"]], [large.mle.coef["x"], large.mle.aic], rtol=1e-15
    )
    assert not any(label[0] in "=@" for label in [*sheet.index, *sheet.columns])


def test_labels_stay_text(fits):
    page = MarkdownIt().enable("table").render(tabulate(fits).to_markdown())
    assert "&lt;b&gt;|$a_1$ &amp; 5% \\input{x} [y](z)" in page
    assert page.count("<td") == 4 * (page.count("<tr") - 1)
    latex = tabulate(fits).to_latex()
    assert (
        r"\textless{}b\textgreater{}\textbar{}\$a\_1\$ \& 5\% \textbackslash{}input\{x\}" in latex
    )


def test_saving_by_ending(fits, tmp_path):
    table = tabulate(fits["large"])
    table.save(tmp_path / "t.TEX")
    assert (tmp_path / "t.TEX").read_text() == table.to_latex()
    with pytest.raises(PriorfitError, match="Choose from"):
        table.save(tmp_path / "t.docx")
