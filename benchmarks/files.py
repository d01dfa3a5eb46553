"""Files: speed on 400 MB, and memory up to 4 GB. Needs 9 GB of temporary space."""

import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from datasets import FORMULA, mixed
from formulas import glum_slopes, our_slopes
from pyarrow import parquet
from timing import best, command, race

from priorfit import example_path


def write(frame, path, copies):
    if path.suffix == ".csv":
        with path.open("wb") as stream:
            for i in range(copies):
                frame.write_csv(stream, include_header=not i)
    else:
        table = pl.concat([frame] * 5).to_arrow()[: len(frame) * 12 // 5]
        with parquet.ParquetWriter(path, table.schema, use_dictionary=["g", "h"]) as writer:
            for _ in range(copies):
                writer.write_table(table)
    return f"{path.stat().st_size / 1e6:,.0f} MB {path.suffix[1:]}"


def speed(case, path):
    def read():
        scan = pl.scan_csv if path.suffix == ".csv" else pl.scan_parquet
        return scan(path).cast({"g": pl.Categorical, "h": pl.Categorical}).collect().to_pandas()

    peers = {
        "Polars + glum": lambda: glum_slopes(read()),
        "with glum's default solver": lambda: glum_slopes(read(), "auto"),
    }
    race(case, lambda: our_slopes(path), peers, 3)


def large(folder, frame, ending):
    path, model = folder / f"rows.{ending}", folder / "fit"
    speed(write(frame, path, 1), path)
    for copies in (1, 10):
        name = write(frame, path, copies)
        for verb, words in (
            ("fit", [path, FORMULA, "--save", model]),
            ("predict", [model, path, "--out", folder / "p.parquet"]),
        ):
            seconds, peak = command(verb, *words)
            print(
                f"{f'priorfit {verb}, {name}':<44}{seconds:>9.2f} s   peak {peak:,.0f} MB",
                flush=True,
            )
    path.unlink()


def tiny():
    path, formula = str(example_path("penguins")), "body_mass_g ~ flipper_length_mm + species"
    script = (
        "import pandas, statsmodels.formula.api as smf\n"
        f"print(smf.ols({formula!r}, pandas.read_csv({path!r})).fit().summary())"
    )
    own = best(lambda: command("fit", path, formula), 5)[0]
    theirs = best(lambda: subprocess.check_output([sys.executable, "-c", script]), 5)[0]
    print(f"{'priorfit fit, 344 rows':<44}{own:>9.2f} s   statsmodels script ({theirs / own:.1f}x)")


def main():
    frame = pl.from_pandas(mixed(2_300_000).astype({"g": "str", "h": "str"}))
    with tempfile.TemporaryDirectory() as folder:
        short = Path(folder, "short.csv")
        speed(
            write(frame.with_columns(pl.col(pl.Float64).round(2)), short, 3) + ", 2 decimals", short
        )
        for ending in ("csv", "parquet"):
            large(Path(folder), frame, ending)
    tiny()
