"""Dask, on a real cluster of processes on the loopback interface."""

import json
import os
import signal
import subprocess
import sys

import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from oracles import assert_same_fit

from priorfit import Normal, PriorfitError, fit, fit_by, gp

MODEL, PRIORS = "y ~ center(x) * g + poly(z, 2)", {"g": Normal(0, 1)}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    scratch = tmp_path_factory.mktemp("workers")
    with (
        LocalCluster(n_workers=2, local_directory=scratch, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.usefixtures("client")
def test_a_dask_frame(rows):
    rows = rows.sort_values("g", ascending=False, ignore_index=True)
    rows.loc[:50, "x"] = None  # the first partition has no usable row
    frame = dd.from_pandas(rows, npartitions=7)
    result, expected = fit(MODEL, frame, priors=PRIORS), fit(MODEL, rows, priors=PRIORS)
    assert_same_fit(result, expected)
    assert result.dropped == expected.dropped
    assert_allclose(result.predict(frame), expected.predict(rows))
    pd.testing.assert_frame_equal(*(fit_by("y ~ x", d, by="h").table() for d in (frame, rows)))


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    "fitted",
    [
        lambda data: fit("y ~ x | g + k", data, cluster=["k", "h"]),
        lambda data: fit("y ~ x + g", data, lags=50),
        lambda data: fit("y ~ x + (1 | g:k)", data, weights="w"),
        lambda data: gp("y ~ x", data, mean="g"),
        lambda data: gp("y ~ x", data, method="approximate"),
    ],
)
def test_second_passes_and_groups(rows, fitted):
    found, expected = fitted(dd.from_pandas(rows, npartitions=7)), fitted(rows)
    assert_allclose(found.mle.predict(rows), expected.mle.predict(rows), rtol=1e-4)


@pytest.mark.usefixtures("client")
def test_an_error_on_a_worker_arrives_as_itself(rows):
    with pytest.raises(PriorfitError, match=r"undefined in row .* of partition"):
        fit("y ~ log(x - 5)", dd.from_pandas(rows, npartitions=3))


def test_files_with_a_scheduler(client, rows, tmp_path):
    rows[:100].to_csv(tmp_path / "a.csv")
    rows[100:].to_parquet(tmp_path / "b.parquet", row_group_size=50)
    command = [sys.executable, "-m", "priorfit", "fit", "a.csv", "b.parquet", MODEL, "--json"]
    address = client.scheduler.address
    output = subprocess.check_output([*command, "--scheduler", address], cwd=tmp_path)
    assert_allclose(list(json.loads(output)["mle"]["se"].values()), fit(MODEL, rows).mle.se)


def test_a_worker_killed_mid_run(client, rows, tmp_path):
    killed = tmp_path / "killed"

    def read(start):
        if start == 150 and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return rows[start : start + 30]

    client.wait_for_workers(2)
    frame = dd.from_map(read, range(0, 300, 30), meta=rows[:0])
    assert_same_fit(fit("y ~ x + g", frame, priors=PRIORS), fit("y ~ x + g", rows, priors=PRIORS))
    assert killed.exists()
