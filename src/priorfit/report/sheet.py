"""A titled table with notes: as text for an 80-column terminal, HTML, Markdown and LaTeX."""

import html
import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from priorfit.numerics.digits import ABSENT

WIDTH = 80


@dataclass(frozen=True, slots=True)
class Sheet:
    """The first column holds labels, and is aligned left."""

    title: Sequence[str]
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]
    second: "Sheet | None" = None  # a table that stands between this one and the notes
    gap: int = 2  # spaces between columns

    def widths(self) -> list[int]:
        return [max(map(_width, column)) for column in zip(self.header, *self.rows, strict=True)]

    def room_for_labels(self) -> int:
        return WIDTH - sum(width + self.gap for width in self.widths()[1:])

    def text(self) -> str:
        title = [line for text in self.title for line in wrapped(text)]
        notes = [line for text in self.notes for line in wrapped(text)]
        tables = [own._body() for own in (self, self.second) if own and own.rows]
        parts = title, *tables, notes
        return "\n\n".join("\n".join(part) for part in parts if part)

    def _body(self) -> list[str]:
        if self.room_for_labels() < 0:  # very long numbers: the columns go in two tables
            half = (len(self.header) + 1) // 2
            left, right = (
                Sheet(
                    (),
                    [self.header[0], *self.header[run]],
                    [[r[0], *r[run]] for r in self.rows],
                    (),
                )
                for run in (slice(1, half), slice(half, None))
            )
            return [*left._body(), "", *right._body()]
        widths = self.widths()
        widths[0] = min(widths[0], self.room_for_labels())
        rule = "-" * (sum(widths) + self.gap * (len(widths) - 1))
        body = [line for row in self.rows for line in _lines(row, widths, self.gap)]
        return [*_lines(self.header, widths, self.gap), rule, *body]

    def _html_table(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            sides = ["left"] + ["right;white-space:nowrap"] * (len(cells) - 1)
            tagged = (
                f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(tagged)}</tr>"

        body = "".join(row(cells, "td") for cells in self.rows)
        table = f"<table><thead>{row(self.header, 'th')}</thead><tbody>{body}</tbody></table>"
        return f'<div class="scroll">{table}</div>'

    def html(self) -> str:
        first, *rest = map(html.escape, self.title)
        # The classes stop a notebook from reading $ in a label as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p>{'<br>'.join([f'<b>{first}</b>', *rest])}</p>"
            f"{'<br>'.join(own._html_table() for own in (self, self.second) if own and own.rows)}"
            f"<p>{'<br>'.join(map(html.escape, self.notes))}</p></div>"
        )


def number(value: float, digits: int = 5, error: float = math.nan) -> str:
    """Write a number with these significant digits, or with more if its error is smaller still."""
    if not math.isfinite(value):
        return ABSENT
    if not value:
        return "0"
    if 0 < error < math.inf:
        digits = min(max(digits, math.floor(math.log10(abs(value)) - math.log10(error)) + 2), 15)
    if 10**digits <= abs(value) + 0.5 < 1e7:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".removesuffix(".").replace(".e", "e")


def probability(value: float) -> str:
    return ABSENT if math.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def printable(text: str) -> str:
    """Write control characters as escapes, so that a label cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _width(text: str) -> int:
    text = printable(text)
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)


def wrapped(text: str) -> list[str]:
    return textwrap.wrap(printable(text), WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _lines(row: Sequence[str], widths: Sequence[int], gap: int) -> list[str]:
    """Lay out a row. A label too long for its column gets a line of its own, and is never cut."""
    label, *cells = row
    values = "".join(
        " " * (w + gap - _width(c)) + c for c, w in zip(cells, widths[1:], strict=True)
    )
    if _width(label) > widths[0]:
        return [*wrapped(label), (" " * widths[0] + values).rstrip()]
    return [(printable(label) + " " * (widths[0] - _width(label)) + values).rstrip()]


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
