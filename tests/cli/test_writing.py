"""What the commands write has the format of its name, loses no rows, and leaves nothing behind."""

import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit

from priorfit import fit, load
from priorfit.cli.main import app
from priorfit.data.output import write_tables
from priorfit.errors import PriorfitError

COMMAND = [sys.executable, "-m", "priorfit"]
READERS = {
    "csv": pd.read_csv,
    "CSV.GZ": lambda path: pd.read_csv(path, compression="gzip"),
    "csv.bz2": pd.read_csv,
    "tsv": pd.read_table,
    "tsv.xz": pd.read_table,
    "jsonl": lambda path: pd.read_json(path, lines=True),
    "json": pd.read_json,
    "parquet": pd.read_parquet,
    "xlsx": lambda path: pd.read_excel(path, engine="openpyxl"),
}


@pytest.fixture(autouse=True)
def folder(rows, tmp_path, monkeypatch):
    """A fit of the rows of a.csv, and the other rows in b.csv and c.csv."""
    monkeypatch.chdir(tmp_path)
    for i, name in enumerate("abc"):
        rows[100 * i : 100 * (i + 1)].to_csv(f"{name}.csv", index=False)
    fit("y ~ x", "a.csv").save("m.fit")
    return sorted(os.listdir())


def run(*words):
    app(words, standalone_mode=False)


def wait_for(pattern, path):
    deadline = time.monotonic() + 60
    while not list(path.glob(pattern)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("ending", READERS)
def test_every_table_has_the_format_of_its_name(rows, ending):
    out, read, first = f"t.{ending}", READERS[ending], rows[:100]
    slope, intercept = np.polyfit(first.x, first.y, 1)
    run("predict", "m.fit", "a.csv", "--out", out)
    assert_allclose(read(out)["mean"], intercept + slope * first.x)
    run("diagnose", "m.fit", "a.csv", "--out", out)
    assert_allclose(read(out)["fitted"], intercept + slope * first.x)
    run("fit", "a.csv", "y ~ x", "--out", out)
    assert_allclose(read(out)["mle"], [intercept, slope])
    run("mean", "a.csv", "y", "--by", "g", "--out", out)
    assert_allclose(read(out)["mle"], first.groupby("g").y.mean())
    run("fit", "a.csv", "y ~ x | g", "--effects", out)
    assert read(out)["level"].tolist() == ["b", "c", "d"]
    if ending != "json":  # the table has a nested form of its own
        run("table", "m.fit", "--out", out)
        assert_allclose(read(out)["m mle"][:2], [intercept, slope])


@pytest.mark.parametrize("name", ["t.xls", "t.feather", "t.csv.zip", "t.parquet.gz"])
def test_an_unknown_ending_is_refused_before_reading(folder, name):
    with pytest.raises(PriorfitError, match="End its name in"):
        run("fit", "a.csv", "y ~ nothing", "--out", name)
    assert sorted(os.listdir()) == folder


def test_a_workbook_holds_text_as_text():
    write_tables([pa.table({"g": ["=1+1", "{=A1}", "007"], "v": [1.5, None, np.inf]})], "t.xlsx")
    _, *cells = openpyxl.load_workbook("t.xlsx").active.rows
    assert [(g.data_type, g.value, v.value) for g, v in cells] == [
        ("s", "=1+1", 1.5),
        ("s", "{=A1}", None),
        ("s", "007", "inf"),
    ]


@pytest.mark.parametrize("second", ["update m.fit c.csv", "merge m.fit c.fit"])
def test_two_commands_that_save_one_fit_take_turns(rows, folder, tmp_path, second):
    fit("y ~ x", "c.csv").save("c.fit")
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    words = [*COMMAND, "update", "m.fit", "-", "--save", "m.fit"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, **pipes) as slow:
        wait_for(".*.lock", tmp_path)
        with subprocess.Popen([*COMMAND, *second.split(), "--save", "m.fit"], **pipes) as other:
            said = other.stderr.readline()
            slow.communicate((tmp_path / "b.csv").read_text())
    assert "Waiting" in said
    assert (slow.returncode, other.returncode) == (0, 0)
    assert_same_fit(load("m.fit"), fit("y ~ x", rows))
    assert sorted(os.listdir()) == sorted([*folder, "c.fit"])


@pytest.mark.parametrize(
    ("words", "leftover"),
    [("predict m.fit - --out p.csv", ".*.tmp"), ("update m.fit - --save m.fit", ".*.lock")],
)
def test_sigterm_leaves_nothing(folder, tmp_path, words, leftover):
    environment = os.environ | {"PRIORFIT_THREADS": "1"}
    with subprocess.Popen(
        [*COMMAND, *words.split()], stdin=subprocess.PIPE, env=environment, bufsize=0
    ) as process:
        process.stdin.write(b"x,y,note\n" + (b"1,2," + b"a" * 995 + b"\n") * 45_000)
        wait_for(leftover, tmp_path)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert sorted(os.listdir()) == folder


@pytest.mark.parametrize(
    "option", ["--out=t.csv", "--out=t.xlsx", "--out=t.parquet", "--out=t.csv.gz", "--save=m.fit"]
)
def test_a_failed_write_leaves_nothing(folder, option):
    done = subprocess.run(
        [*COMMAND, "fit", "b.csv", "y ~ x", option],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert (done.returncode, done.stderr[:19]) == (2, "Error: Cannot write")
    assert "Traceback" not in done.stderr
    assert sorted(os.listdir()) == folder
    assert_same_fit(load("m.fit"), fit("y ~ x", "a.csv"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("words", ["show m.fit", "predict m.fit a.csv", "--help"])
def test_output_to_a_full_device(words):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, *words.split()], stdout=full, stderr=subprocess.PIPE)
    (message,) = done.stderr.decode().splitlines()
    assert done.returncode == 2
    assert message.startswith("Error: Cannot write the output: No space left")


def test_patterns_are_expanded_by_the_program(rows):
    script = (
        "import os, types, typer.core, priorfit.cli.main as cli\n"
        "typer.core.os = types.SimpleNamespace(**{**vars(os), 'name': 'nt'})\n"
        "cli.main()"
    )
    fit("y ~ x", rows[100:]).save("n.fit")
    for words in ("merge ?.fit --save all.fit", "show all.fit --check --data *.csv"):
        subprocess.run([sys.executable, "-c", script, *words.split()], check=True)
    assert_same_fit(load("all.fit"), fit("y ~ x", rows))
