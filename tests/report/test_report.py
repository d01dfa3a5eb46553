"""Pictures, and the report in a browser."""

import base64
import html
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from priorfit import Horseshoe, Normal, NormalInverseGamma, Weak, fit, fit_arrays, mean
from priorfit.report import style

ODD = r"<img src=x onerror=f()> $\bad{ $ [red]"


def pictures(page):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    return [ElementTree.fromstring(base64.b64decode(each)) for each in found]


def test_every_plot_takes_and_returns_labelled_axes(rows):
    result = fit("y ~ x + g", rows, priors={"x": Normal(0.9, 0.05), "*": Weak()})
    held, path = result.inspect(rows), result.convergence(rows)
    studies = (
        result.densities(),
        result.forest(),
        result.sensitivity(),
        result.risk(),
        result.plan(),
    )
    for draw in (
        *(study.plot for study in (*studies, path, held.curve(), held.curve("g"), result)),
        *(
            path.plot_share,
            held.plot_residuals,
            held.plot_qq,
            held.plot_leverage,
            held.plot_predictive,
        ),
    ):
        ax = Figure().add_subplot()
        assert draw(ax) is ax
        assert ax.get_xlabel() and ax.get_ylabel() and ax.lines
        for line in ax.lines:
            for word, look in (("MLE", style.MLE), ("MAP", style.MAP), ("prior", style.PRIOR)):
                assert not line.get_label().startswith(word) or line.get_color() == look["color"]


def test_labels_stay_text(rows, tmp_path):
    rows = rows.rename(columns={"x": ODD}).assign(g=rows.g.replace("d", "z" + ODD))
    result = fit(f"y ~ `{ODD}` + g", rows, priors={ODD: Normal(1, 0.1)})
    result.report(tmp_path / "page.html", rows)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert html.escape(ODD) in page and "<img src=x" not in page
    assert any(ODD in "".join(picture.itertext()) for picture in pictures(page))
    assert not re.findall(r'(?:src|href)="(?!data:)', page)
    assert ODD in str(result)


CASES = {
    "one row": lambda rows: (mean([6.3], prior=Normal(6, 0.1), sigma=0.2), [[6.3]]),
    "perfect": lambda rows: (fit("I(2 * x) ~ x", rows), [rows]),
    "collinear": lambda rows: (fit("y ~ x + I(2 * x)", rows, priors=Normal(0, 1)), [rows]),
    "wide": lambda rows: (fit("y ~ x + z + w + k", rows[:3], priors=Normal(0, 1)), [rows[:3]]),
    "dates": lambda rows: (fit("y ~ day * h", rows, weights="w", errors="HC3"), [rows]),
    "effects": lambda rows: (fit("y ~ C(k) | g", rows, priors=Normal(0, 1)), [rows]),
    "horseshoe": lambda rows: (fit("y ~ x + z", rows, priors=Horseshoe()), []),
    "conjugate": lambda rows: (fit("y ~ x", rows, priors=NormalInverseGamma([0, 0], 9, 2, 2)), []),
    "arrays": lambda rows: (fit_arrays(rows.x.values, rows.y), [rows.x.values, rows.y]),
}


@pytest.mark.parametrize("name", CASES)
def test_awkward_fits_have_reports(rows, tmp_path, name):
    result, given = CASES[name](rows.assign(day=pd.date_range("2024-01-01", periods=300)))
    result.report(tmp_path / "page.html", *given)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert pictures(page)
    assert not re.search(r"\bnan\b", re.sub(r'src="[^"]*"', "", page))


def test_many_rows_give_a_small_page(tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 300_000))
    rows = {"x": x[0], "y": x[0] + x[1] * np.exp(x[0] / 2)}
    fit("y ~ x", rows).report(tmp_path / "page.html", rows)
    assert (tmp_path / "page.html").stat().st_size < 1e6
    opening = (tmp_path / "page.html").read_text(encoding="utf-8").split("<h2>")[0]
    assert "The spread changes" in opening


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    formula, prior = (
        "body_mass_g ~ flipper_length_mm + species * sex",
        "flipper_length_mm=normal(35,3)",
    )
    words = ["fit", "example:penguins", formula, "--prior", prior]
    outputs = ["--report", "page.html", "--plot", "main.png"]
    subprocess.run([sys.executable, "-m", "priorfit", *words, *outputs], cwd=folder, check=True)
    return folder


def test_the_command_writes_page_and_picture(written):
    page = (written / "page.html").read_text(encoding="utf-8")
    assert "Prior and data conflict" in page.split("<h2>")[0]
    assert "Dropped 11 rows" in page and "priorfit fit example:penguins" in page
    assert (written / "main.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_fits_the_screen(written, width):
    # A frame gives the exact width, and its parent can measure it, since the page allows no script.
    (written / "frame.html").write_text(
        f'<iframe src="page.html" width="{width}" onload="const d = this.contentDocument;'
        "document.title = [d.documentElement.scrollWidth,"
        '...[...d.images].map(i => i.naturalWidth && i.clientWidth)].join()"></iframe>'
    )
    flags = [
        *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
        *("--disable-component-update", "--disable-sync", "--allow-file-access-from-files"),
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
        f"--user-data-dir={written / str(width)}",
    ]
    command = ["chromium", *flags, "--dump-dom", (written / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=90).stdout
    page, *images = map(int, re.search("<title>(.*)</title>", dom)[1].split(","))
    assert page <= width
    assert len(images) > 10 and min(images) > 300
