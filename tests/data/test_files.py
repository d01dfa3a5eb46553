"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit, printed

from priorfit import File, PriorfitError, fit, mean

CLEAN = {
    "x": [1.5, 2, 3.25, 4, 5, 6.5, 7, 8],
    "g": ["né", "b", "né", "b", "b", "né", "b", "né"],
    "y": [1100.5, 3200, 2300, 5400.25, 4500, 7600, 900, 6800],
}
TEXT = "x,g,y\n" + "".join(f"{x},{g},{y}\n" for x, g, y in zip(*CLEAN.values(), strict=True))
LINES = TEXT.splitlines()
MODEL = "y ~ x + g"


@pytest.fixture
def write(tmp_path):
    def write(content, name="rows.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def by_cell(change, separator=","):
    return "".join(separator.join(map(change, line.split(","))) + "\n" for line in LINES)


def with_thousands(cell):
    return f"{float(cell):,.2f}" if cell[0].isdigit() else cell


SAME = {
    "semicolons": TEXT.replace(",", ";"),
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "spaces": TEXT.replace(",", " "),
    "bom": "\ufeff" + TEXT,
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "mixed line ends": TEXT.replace("\n", "\r\n", 3),
    "no last line end": TEXT.rstrip(),
    "quoted": by_cell(lambda cell: f'"{cell}"'),
    "padded": by_cell(lambda cell: f"  {cell}\u00a0"),
    "padded quotes": by_cell(lambda cell: f'"{cell}"', ", "),
    "empty rows": "\n\n" + TEXT.replace("\n", "\n\n,,\n  \n,\n") + "\n",
    "trailing separator": TEXT.replace("\n", ",\n"),
    "trailing separator in data": LINES[0] + "\n" + ",\n".join(LINES[1:]) + ",\n",
    "trailing separator in header": TEXT.replace("\n", ",\n", 1),
    "trailing separator in one row": TEXT.replace("2300\n", "2300,,\n"),
    "upper case header": TEXT.replace("x,g,y", "X,G,Y"),
    "decomposed accent": TEXT.replace("né", unicodedata.normalize("NFD", "né"), 2),
    "title": "Results, 2024\nExported on Monday\n\n" + TEXT,
    "padded title": "y,,\n,,\n" + TEXT,
    "comment": "# x and y, by g\n" + TEXT,
    "sep line": "sep=;\n" + TEXT.replace(",", ";"),
    "decimal commas": TEXT.replace(",", ";").replace(".", ","),
    "quoted decimal commas": by_cell(lambda cell: f'"{cell.replace(".", ",")}"'),
    "thousands commas": by_cell(lambda cell: f'"{with_thousands(cell)}"'),
    "thousands points": by_cell(lambda c: with_thousands(c).translate({44: ".", 46: ","}), ";"),
    "thousands spaces": by_cell(lambda c: with_thousands(c).replace(",", "\u202f")),
    "unused columns": "".join(f'{line},"a ""b"",\nc",5" pipe\n' for line in LINES),
    "index column": "".join(f"{i or ''},{line}\n" for i, line in enumerate(LINES)),
    "missing": TEXT + "NA,b,1\n#N/A,b,1\n1,b,n/a\n1,b,NULL\n1,b,.\n1,,1\n1,NA,1\n nan ,b,1\n",
}


@pytest.mark.parametrize("name", SAME)
def test_same_as_the_clean_file(write, name):
    assert_same_fit(fit(MODEL, write(SAME[name])), fit(MODEL, CLEAN))


# The file, the message, and the options that settle it.
SETTLED = {
    "units": (TEXT.replace("\n", "\ncm,,kg\n", 1), "'x' has 'cm' in row 2", {"skip_rows": [2]}),
    "stray": (TEXT + "#DIV/0!,b,1\n", "'x' has '#DIV/0!' in row 10", {"missing": ["#DIV/0!"]}),
    "long row": (TEXT + "1,b,2,3\n", "Row 10 .* 4 cells .*'1,b,2,3'", {"skip_rows": [10]}),
    "short row": (TEXT + "\n1,b\n", "Row 11 .* 2 cells", {"skip_rows": [11]}),
    "footer": (TEXT + "Source: survey\n", "Row 10 .*'Source: survey'", {"skip_rows": [10]}),
    "totals": (TEXT + "37.25,Total,31800.75\n", "Row 10 .* totals", {"totals": "drop"}),
    "bare totals": (TEXT + "37.25,b,31800.75\n\n", "Row 10 .* totals", {"totals": "drop"}),
    "cp1252": (TEXT.encode("cp1252"), "Row 2 .* column 'g'", {"encoding": "cp1252"}),
    "utf-16": (TEXT.encode("utf-16"), "not utf-8", {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("name", SETTLED)
def test_a_message_names_the_option_that_settles_it(write, name):
    content, message, options = SETTLED[name]
    with pytest.raises(PriorfitError, match=message) as caught:
        fit(MODEL, write(content))
    assert f"--{next(iter(options)).replace('_', '-')}" in str(caught.value)
    assert_same_fit(fit(MODEL, File(write(content), **options)), fit(MODEL, CLEAN))


def test_a_trailing_separator_hides_no_extra_cell(write):
    with pytest.raises(PriorfitError, match="Row 4"):
        fit("y ~ x", write("x,y,\n1,2,\n2,3,\n3,5,4,\n4,6,\n5,8,\n"))


def test_dot_skips_row_numbers_that_pandas_stored(write, tmp_path):
    frame = pd.DataFrame(CLEAN, index=[3, 1, 4, 15, 9, 2, 6, 5])
    frame.to_parquet(tmp_path / "rows.parquet")
    for path in (tmp_path / "rows.parquet", write(frame.to_csv())):
        assert_same_fit(fit("y ~ .", path), fit(MODEL, CLEAN))


def test_every_row_is_counted(write):
    text = "Title\n" + TEXT + ",,\n1,b,\nx,y,z\n9,Total,9\n\n"
    result = fit(MODEL, File(write(text), skip_rows=[13], totals="drop"))
    reasons = {
        "above the header": 1,
        "empty": 2,
        "missing values": 1,
        "left out on request": 1,
        "totals": 1,
    }
    assert result.dropped == reasons
    assert result.n + sum(reasons.values()) + 1 == text.count("\n")


def test_totals_labelled_in_an_unused_column(write):
    path = write("site,v\n" + "".join(f"s{i},{i}\n" for i in range(9)) + "Average,4\nSource: us,\n")
    with pytest.raises(PriorfitError, match="Row 11"):
        mean("v", data=path)
    assert mean("v", data=File(path, totals="keep")).n == 10


@pytest.mark.parametrize(
    ("cells", "comma", "point"),
    [(['"1,200"', '"3,400"'], 2.3, 2300), (["950", '"1,050"'], 475.525, 1000)],
)
def test_a_mark_that_could_be_either_is_not_guessed(write, cells, comma, point):
    path = write("v,k\n" + "".join(f"{cell},1\n" for cell in cells))
    with pytest.raises(PriorfitError, match=r"'v' has '1,.*row.*--decimal"):
        mean("v", data=path)
    found = [mean("v", data=File(path, decimal=mark)).mle.coef["mean"] for mark in ",."]
    assert_allclose(found, [comma, point])


def test_points_in_a_decimal_comma_file_are_not_taken_as_decimal(write):
    with pytest.raises(PriorfitError, match="--decimal"):
        mean("v", data=write("v;k\n1.200;1,5\n3.400;2,5\n"))


def test_a_rare_mark_decides_the_column(write):
    def file(cell):
        return write("v;w\n" + "100;1\n" * 5001 + f"{cell};1\n" + "100;1\n" * 4998)

    assert_allclose(mean("v", data=file("100,5")).mle.coef, 100.00005)
    for cell in ("1,250", "1.250"):
        with pytest.raises(PriorfitError, match="--decimal"):
            mean("v", data=file(cell))


def test_a_date_that_cannot_be_read_is_no_factor(write):
    with pytest.raises(PriorfitError, match="--date-format"):
        fit("y ~ day", write("day,y\n3 février 2024,1\n4 février 2024,2\n"))


def test_one_column_with_decimal_commas(write):
    assert_allclose(mean("v", data=write("v\n6,3\n6\n6,6\n")).mle.coef, 6.3)


@pytest.mark.parametrize(
    "cells",
    [
        ["$5", "$6", "$5"],
        ["5%", "6%", "5%"],
        ["(1)", "(2)"],
        ["'1", "'2"],
        [f"{i} kg" for i in range(9)],
    ],
)
def test_decorated_numbers_never_become_a_factor(write, cells):
    with pytest.raises(PriorfitError, match="not a number"):
        fit("y ~ x", write("x,y\n" + "".join(f"{cell},{i % 3}\n" for i, cell in enumerate(cells))))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%d%b%Y",
        "%a, %dth %B %Y",
        "%d/%m/%Y %H:%M",
    ],
)
def test_date_spellings(write, form):
    days = pd.date_range("2024-01-03", periods=8, freq="9D")
    frame = pd.DataFrame({"day": days, "y": CLEAN["y"]})
    assert_same_fit(fit("y ~ day", write(frame.to_csv(date_format=form))), fit("y ~ day", frame))


def test_day_or_month_first_is_not_guessed(write):
    path = write("day,y\n01/02/2024,1\n02/02/2024,3\n04/02/2024,7\n")
    with pytest.raises(PriorfitError, match=r"'01/02/2024' in row 2.*--date-format"):
        fit("y ~ day", path)
    assert_allclose(fit("y ~ day", File(path, date_format="%d/%m/%Y")).mle.coef["day"], 2)


@pytest.mark.parametrize("other", ["B", "b."])
def test_labels_that_look_alike(write, other):
    path = write(TEXT.replace(",b,", f",{other},", 1))
    with pytest.raises(PriorfitError, match=r"'g' has the labels.*ignore_case=True"):
        fit(MODEL, path)
    assert_allclose(
        fit("y ~ x + C(g, ignore_case=True)", path).mle.coef, fit(MODEL, CLEAN).mle.coef
    )
    assert len(fit("y ~ x + C(g, ignore_case=False)", path).mle.coef) == 4


def test_labels_that_look_like_something_else(write):
    def levels(*cells):
        path = write("g,y\n" + "".join(f"{cell},{i % 3}\n" for i, cell in enumerate(cells * 2)))
        return [name[2:-1] for name in fit("y ~ 0 + g", path).mle.coef.index]

    assert levels("NA", "EU", "AS") == ["AS", "EU", "NA"]
    assert levels("None", "Drug") == ["Drug", "None"]
    assert levels("02134", "10001") == ["02134", "10001"]
    assert levels("F", "M") == ["F", "M"]
    assert levels("Na", "K") == ["K", "Na"]


def long_file(last_rows, first="1"):
    return "x,g,y\n" + "".join(f"{first},{'ab'[i % 2]},{i % 5}\n" for i in range(3000)) + last_rows


@pytest.mark.usefixtures("small_blocks")
class TestLateSurprises:
    def test_a_late_decimal_quote_and_level(self, write):
        path = write(long_file('2.6,"a",1\n3,A0,2\n'))
        assert_same_fit(fit("y ~ center(x) + g", path), fit("y ~ center(x) + g", pd.read_csv(path)))

    def test_a_column_that_starts_empty(self, write):
        result = fit("y ~ x", write(long_file("u,a,1\nv,a,3\nv,a,5\n", first="")))
        assert result.mle.coef.to_dict() == pytest.approx({"Intercept": 1, "x[T.v]": 3})
        assert result.missing == {"x": 3000}

    @pytest.mark.parametrize("cell", ['"1,250"', '"2,5"'])
    def test_a_late_comma_is_not_guessed(self, write, cell):
        with pytest.raises(PriorfitError, match=r"row 3,002.*--decimal"):
            mean("x", data=write(long_file(f"{cell},a,1\n")))

    def test_late_text_gives_its_row(self, write):
        with pytest.raises(PriorfitError, match="'x' has 'oops' in row 3,003"):
            fit("y ~ x", write(long_file("\noops,a,1\n")))

    def test_numbers_after_much_stray_text_are_not_a_factor(self, write):
        numbers = "".join(f"{i % 90},a,1\n" for i in range(9000))
        with pytest.raises(PriorfitError, match="mostly numbers"):
            fit("y ~ x", write(long_file(numbers, first="?")))

    def test_line_breaks_in_quotes_across_blocks(self, write):
        text = "note,v\n" + "".join(f'"line\n\nmore\n{"." * (i % 7)}",{i}\n' for i in range(2000))
        result = mean("v", data=write(text.replace('"line\n\nmore\n",0', '5" pipe,0')))
        assert (result.n, result.mle.coef["mean"]) == (2000, pytest.approx(999.5))

    @pytest.mark.parametrize(
        "rows", ['1,"a,1\n1,a,2\n', '1,a,"1\n1,a,2\n', '1,"a,1\n1,b,2\n1,a",3\n']
    )
    def test_a_stray_quote_swallows_no_rows(self, write, rows):
        with pytest.raises(PriorfitError, match="quote"):
            mean("x", data=write(long_file(rows)))


def test_paths_mean_what_they_say(write, tmp_path):
    write("x,g,y\n1,b,1\n", "a1.csv")
    for name in ("a[1].csv", "x=7/rows.csv", "данные 数据.csv"):
        assert_same_fit(fit(MODEL, str(write(TEXT, name))), fit(MODEL, CLEAN))
    with pytest.raises(PriorfitError, match=r"Did you mean .*a1\.csv"):
        fit(MODEL, tmp_path / "a2.csv")
    with pytest.raises(PriorfitError, match="only local files"):
        fit(MODEL, "s3://bucket/rows.csv")


def test_several_files_of_different_formats(write, tmp_path):
    frame = pd.DataFrame(CLEAN)
    write(gzip.compress(frame[:3].to_csv(sep=";", decimal=",").encode()), "part1.csv.gz")
    frame[3:5][["y", "g", "x"]].to_parquet(tmp_path / "part2.parquet")
    frame[5:].to_json(tmp_path / "part3.jsonl", orient="records", lines=True)
    assert_same_fit(fit(MODEL, str(tmp_path / "part*")), fit(MODEL, CLEAN))


def test_json_lines_with_mixed_types(write):
    text = '{"v": 1}\n{"v": "NA"}\n{"other": 2}\n{"v": 2.5}\n'
    assert mean("v", data=write(text, "a.jsonl")).mle.coef["mean"] == 1.75
    with pytest.raises(PriorfitError, match="Row 5"):
        mean("v", data=write(text + "{broken\n", "a.jsonl"))


def test_worksheets(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Read me"])
    for name, cells in (("small", [1e-12, "NA", 3e-12]), ("stray", [1, "n.d.", 2])):
        sheet = book.create_sheet(name)
        for row in [["A title"], [], ["id", "v"], *enumerate(cells)]:
            sheet.append(row)
    book.save(path)
    result = mean("v", data=path)
    assert_allclose(result.mle.coef, 2e-12)
    assert "Read sheet 'small'" in printed(result)
    with pytest.raises(PriorfitError, match=r"'n\.d\.' in row 5"):
        mean("v", data=File(path, sheet="Stray"))
    with pytest.raises(PriorfitError, match="Did you mean 'small'"):
        mean("v", data=File(path, sheet="smal"))


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "parquet", "xlsx", "jsonl"])
@pytest.mark.parametrize(
    "content",
    [b"", b"x,g,y\n", np.random.default_rng(0).bytes(999), gzip.compress(TEXT.encode())[:40]],
    ids=len,
)
def test_empty_and_damaged_files_get_a_message(write, ending, content):
    with pytest.raises(PriorfitError):
        fit(MODEL, write(content, f"rows.{ending}"))


def test_two_columns_with_one_name(write):
    with pytest.raises(PriorfitError, match="matches 2 columns"):
        mean("v", data=write("v,v\n1,2\n3,4\n"))
    assert mean("v", data=write("V,v\n1,2\n3,4\n")).mle.coef["mean"] == 3
