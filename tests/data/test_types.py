"""Each type of column enters a fit by its values, in every format that can hold it."""

import datetime as dt
import json
import subprocess
import sys
import uuid
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from oracles import printed

from priorfit import File, PriorfitError, fit, mean

Y = [1.0, 2.0, 4.0, 3.0, 7.0, 5.0]
ALTERNATE_MEANS = [4, 10 / 3]


def dated(path, years, form="%d-%b-%y"):
    """Write dates against their days from 1970, so that the right line is y = day."""
    days = [dt.date(year, 1, 15) for year in years]
    lines = (f"{day.strftime(form)},{(day - dt.date(1970, 1, 1)).days}\n" for day in days)
    path.write_text("day,y\n" + "".join(lines))
    return path


@pytest.mark.parametrize("form", ["%d-%b-%y", "%d/%m/%y", "%m/%d/%y %H:%M"])
@pytest.mark.parametrize("years", [range(1940, 2000), range(1941, 1960), range(1995, 2006)])
def test_a_doubtful_century_is_asked_for(tmp_path, years, form):
    path = dated(tmp_path / "a.csv", years, form)
    for source in (path, File(path, date_format=form)):
        with pytest.raises(PriorfitError, match=r"row \d+ .*century.*--first-year"):
            fit("y ~ day", source)
    with pytest.raises(PriorfitError, match=r"century.*Convert the column"):
        fit("y ~ day", pd.read_csv(path))
    assert_allclose(fit("y ~ day", File(path, first_year=1930)).mle.coef, [0, 1], atol=1e-9)


@pytest.mark.parametrize("years", [range(1970, 2000), range(2000, 2030)])
def test_a_plain_century_needs_no_option(tmp_path, years):
    assert_allclose(fit("y ~ day", dated(tmp_path / "a.csv", years)).mle.coef, [0, 1], atol=1e-9)


@pytest.mark.usefixtures("small_blocks")
def test_another_century_in_a_later_block_or_file(tmp_path):
    late = dated(tmp_path / "a.csv", [1980] * 500 + [1925])
    two = [dated(tmp_path / f"{year}.csv", [year, year + 1]) for year in (1925, 1980)]
    for source in (late, two):
        with pytest.raises(PriorfitError, match="century"):
            fit("y ~ day", source)


def test_a_far_date_stored_as_int96(tmp_path):
    table = pa.table({"day": pa.array([dt.datetime(9999, 12, 31)] * 2, pa.timestamp("us"))})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    found = mean("day", data=tmp_path / "a.parquet", sigma=1).mle.coef["mean"]
    assert found == (dt.date(9999, 12, 31) - dt.date(1970, 1, 1)).days


def test_long_identifiers_stay_apart(tmp_path):
    ids = [12345678901234567890 + i % 2 for i in range(6)]
    lines = (json.dumps({"g": g, "y": y}) + "\n" for g, y in zip(ids, Y, strict=True))
    (tmp_path / "a.jsonl").write_text("".join(lines))
    decimals = pa.table({"g": pa.array(map(Decimal, ids), pa.decimal128(38)), "y": Y})
    for source in (tmp_path / "a.jsonl", decimals, {"g": ids, "y": Y}):
        coef = fit("y ~ 0 + C(g)", source).mle.coef
        assert list(coef.index) == [f"C(g)[{g}]" for g in ids[:2]]
        assert_allclose(coef, ALTERNATE_MEANS)


def test_uuids_are_labels(tmp_path):
    ids = [uuid.UUID(int=i % 2) for i in range(6)]
    table = pa.table({"g": pa.array([*(g.bytes for g in ids), None], pa.uuid()), "y": [*Y, 9]})
    pq.write_table(table, tmp_path / "a.parquet")
    for source in (table, tmp_path / "a.parquet", pd.DataFrame({"g": ids, "y": Y})):
        coef = fit("y ~ 0 + g", source).mle.coef
        assert list(coef.index) == [f"g[{g}]" for g in ids[:2]]
        assert_allclose(coef, ALTERNATE_MEANS)


def test_intervals_through_arrow(tmp_path):
    frame = pd.DataFrame({"g": pd.cut([3, 12] * 3 + [99], [2, 10, 20]), "y": [*Y, 9]})
    plain = frame.assign(g=frame.g.astype("interval[float64]"))
    plain.to_parquet(tmp_path / "a.parquet")
    for source in (pa.table(frame), pa.record_batch(frame), plain, tmp_path / "a.parquet"):
        coef = fit("y ~ 0 + g", source).mle.coef
        assert [name.replace(".0", "") for name in coef.index] == ["g[(2, 10]]", "g[(10, 20]]"]
        assert_allclose(coef, ALTERNATE_MEANS)


def test_periods_are_dates_in_a_fresh_process(tmp_path):
    months = pd.period_range("1970-01", periods=3, freq="M")
    pd.DataFrame({"month": months}).to_parquet(tmp_path / "a.parquet")
    command = [sys.executable, "-m", "priorfit", "mean", tmp_path / "a.parquet", "month", "--json"]
    found = json.loads(subprocess.check_output(command))["mle"]["coef"]["mean"]
    assert found == pytest.approx((0 + 31 + 59) / 3)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, values in sheets.items():
        sheet = book.create_sheet(name)
        for value in ["v", *values]:
            sheet.append([value])
        sheet.sheet_state = "hidden" if name == "old" else "visible"
    book.active = len(sheets) - 1
    book.save(path)
    return path


def test_durations_and_times_are_days(tmp_path):
    durations = [dt.timedelta(hours=hours) for hours in (6, 30, 72)]
    times = [dt.time(6), dt.time(12)]
    for source, days in (
        (workbook(tmp_path / "a.xlsx", laps=durations), 1.5),
        (workbook(tmp_path / "b.xlsx", laps=times), 0.375),
        (pl.DataFrame({"v": times}), 0.375),
        (pd.DataFrame({"v": times}), 0.375),
    ):
        result = mean("v", data=source)
        assert result.mle.coef["mean"] == pytest.approx(days)
        assert "counted in days" in printed(result)


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    path = workbook(tmp_path / "a.xlsx", old=[1, 3], new=[10, 30])
    assert mean("v", data=path).mle.coef["mean"] == 20
    assert mean("v", data=File(path, sheet="old")).mle.coef["mean"] == 2


def test_no_flipped_bit_changes_a_workbook_silently(tmp_path):
    values = np.random.default_rng(0).integers(100, 999, 40).tolist()
    path = workbook(tmp_path / "a.xlsx", rows=values)
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo("xl/worksheets/sheet1.xml")
    content, refused = path.read_bytes(), 0
    for at in range(member.header_offset, member.header_offset + member.compress_size, 3):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        try:
            assert mean("v", data=path).mle.coef["mean"] == pytest.approx(np.mean(values))
        except PriorfitError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("metadata", [b"{broken", b"[1]", b'{"columns": [{}]}', b"\xff"])
def test_damaged_pandas_metadata(tmp_path, metadata):
    table = pa.table({"y": Y}).replace_schema_metadata({b"pandas": metadata})
    pq.write_table(table, tmp_path / "a.parquet")
    for source in (table, tmp_path / "a.parquet"):
        with pytest.raises(PriorfitError, match=r"metadata .* is damaged"):
            mean("y", data=source)


@pytest.mark.parametrize(
    "cell", ["12 Main St, Springfield\n60601", "Springfield\n60601, USA", "Flat 2,Leeds\n12"]
)
@pytest.mark.parametrize("columns", [["address", "y"], ["y", "address"]])
def test_a_quoted_cell_with_commas_and_line_breaks(tmp_path, cell, columns):
    pd.DataFrame({"address": ["a", cell] * 3, "y": Y})[columns].to_csv(
        tmp_path / "a.csv", index=False
    )
    result = mean("y", data=tmp_path / "a.csv")
    assert (result.n, result.mle.coef["mean"]) == (6, pytest.approx(22 / 6))


def test_stray_quotes_in_two_columns_are_still_refused(tmp_path):
    (tmp_path / "a.csv").write_text('g,y\na,1\n"b,2\nc",3\nd,4\n')
    with pytest.raises(PriorfitError, match="swallows"):
        mean("y", data=tmp_path / "a.csv")
