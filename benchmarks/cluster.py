"""One Dask worker against two, each with one thread, on this machine."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
from datasets import FORMULA, mixed
from distributed import Client, LocalCluster
from timing import command

from priorfit import fit, load


def main():
    frame = mixed(1_000_000)
    print(
        f"bytes per partition: {len(pickle.dumps(fit(FORMULA, frame)._model.regression.tally)):,}"
    )
    with tempfile.TemporaryDirectory() as folder:
        first, saved = Path(folder, "0.csv"), Path(folder, "fit")
        frame.to_csv(first, index=False)
        for i in range(1, 16):
            Path(folder, f"{i}.csv").hardlink_to(first)
        words = ["fit", Path(folder, "*.csv"), FORMULA, "--save", saved]
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        for workers in (1, 2):
            with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster):
                seconds = min(
                    command(*words, "--scheduler", cluster.scheduler_address)[0] for _ in range(2)
                )
            np.testing.assert_allclose(load(saved).mle.coef, fit(FORMULA, frame).mle.coef)
            size = first.stat().st_size / 1e6
            print(f"16 files of {size:.0f} MB, workers: {workers}, {seconds:.2f} s")
