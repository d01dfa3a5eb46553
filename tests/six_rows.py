"""Six rows whose answers are known, and a fixture that passes them as every kind of source."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

X, Y, Z = np.arange(1, 7), np.array([1, 3, 2, 5, 4, 7]), np.array([2, 1, 4, 3, 7, 5])
LINE, SE = [1 / 15, 36 / 35], 0.2623805203
NAN = np.nan


@pytest.fixture(
    params=[
        "dict",
        "pandas",
        "arrow-backed",
        "polars",
        "lazy",
        "arrow",
        "chunks",
        "csv",
        "parquet",
        "jsonl",
        "xlsx",
    ]
)
def as_source(request, tmp_path):
    def convert(**columns):
        frame = pd.DataFrame(
            {"y": Y, "x": X} | columns if "only" not in columns else columns["only"]
        )
        frame.index = [0] * len(frame)  # repeated labels must not matter
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.{request.param}"
        table = pa.Table.from_pandas(frame, preserve_index=False)
        match request.param:
            case "dict":
                return {name: frame[name].to_numpy() for name in frame}
            case "pandas":
                return frame
            case "arrow-backed":
                return table.to_pandas(types_mapper=pd.ArrowDtype)
            case "polars" | "lazy":
                polars = pl.from_arrow(table)
                return polars.lazy() if request.param == "lazy" else polars
            case "arrow":
                return pa.concat_tables([table[:2], table[2:]])
            case "chunks":
                return [frame[i : i + 2] for i in range(0, len(frame), 2)]
            case "csv":
                frame.to_csv(path, index=False)
            case "parquet":
                frame.to_parquet(path, index=False)
            case "jsonl":
                pl.from_arrow(table).write_ndjson(path)
            case "xlsx":
                frame.to_excel(path, index=False)
        return path

    return convert


def close(found, expected, rtol=1e-9):
    assert_allclose(found, expected, rtol=rtol, atol=1e-300)
