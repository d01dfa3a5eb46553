"""Questions on the command line give what the library gives."""

import json
import shlex

import pandas as pd
import pytest
from typer.testing import CliRunner

from priorfit import PriorfitError, example_path, fit
from priorfit.cli.main import app

PENGUINS = example_path("penguins")


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = fit("body_mass_g ~ species * log(flipper_length_mm) + sex", PENGUINS)
    result.save("a.fit")
    return result


def run(words):
    return CliRunner().invoke(app, shlex.split(words), catch_exceptions=False).stdout


def test_means_contrasts_and_slopes(saved, tmp_path):
    x = "flipper_length_mm"
    for words, expected in {
        f"means a.fit species --by {x} --at {x}=190,200": saved.means(
            "species", x, {x: [190, 200]}
        ),
        "contrasts a.fit species --against Gentoo --ratio": saved.contrasts(
            "species", against="Gentoo", ratio=True
        ),
        f"slopes a.fit {x} --data example:penguins --level 0.9": saved.slopes(
            x, data=PENGUINS, level=0.9
        ),
        f"slopes a.fit {x} --by species --contrasts": saved.slopes(x, "species").contrasts(),
    }.items():
        assert json.loads(run(f"{words} --json")) == expected.to_dict()
    assert run("means a.fit sex --out a.csv --plot a.svg") == f"{saved.means('sex')}\n"
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), saved.means("sex").table)
    assert "female" in (tmp_path / "a.svg").read_text()
    with pytest.raises(PriorfitError, match="week=12"):
        run("means a.fit sex --at 200")


def test_ask_gives_the_mle_beside_the_posterior(saved):
    text = "sex[T.male] / Intercept"
    found = json.loads(run(f"show a.fit --ask '{text}' --json"))
    assert found["mle_answers"][text] == pytest.approx(dict(saved.mle.combination(text)))
    assert found["answers"][text]["mean"] is None
    printed = run(f"show a.fit --ask '{text}'")
    assert all(words in printed for words in (f"{text}: median", f"{text}: MLE", "no mean or sd"))
