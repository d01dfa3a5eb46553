"""Tables of text as Markdown and LaTeX. Whatever a label holds, it stays text."""

import re
from collections.abc import Sequence

from priorfit.report.sheet import Sheet, printable

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after \\ these would be read as its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_NUMBER = re.compile(r"\(?-?[\d,]*\.?\d*(e[-+]\d+)?\)?")


def markdown(sheet: Sheet) -> str:
    def escaped(text: str) -> str:
        text = re.sub(r"([\\`*_\[\]|~$#!@])", r"\\\1", printable(text))
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    rows = [list(map(escaped, row)) for row in (sheet.header, *sheet.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, [":" + "-" * (widths[0] - 1), *("-" * (w - 1) + ":" for w in widths[1:])])
    lines = [
        " | ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for label, *cells in rows
    ]
    table = "\n".join(f"| {line} |" for line in lines)
    return "\n\n".join([table, *map(escaped, sheet.notes)]) + "\n"


def latex(sheet: Sheet, footer: int = 0) -> str:
    """Return a tabular that needs no package, with a rule above the last `footer` rows."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(sign, sign) for sign in printable(text))

    def line(row: Sequence[str]) -> str:
        cells = (c.replace("-", "$-$") if _NUMBER.fullmatch(c) else escaped(c) for c in row[1:])
        return " & ".join([escaped(row[0]), *cells]) + r" \\"

    body, cut = list(map(line, sheet.rows)), len(sheet.rows) - footer
    lines = [
        rf"\begin{{tabular}}{{l{'r' * (len(sheet.header) - 1)}}}",
        *(r"\hline", line(sheet.header), r"\hline", *body[:cut], r"\hline", *body[cut:]),
        *(r"\hline", r"\end{tabular}"),
    ]
    return "\n\n".join(["\n".join(lines), *map(escaped, sheet.notes)]) + "\n"
