"""One self-contained page: sentences, a table, pictures, and what is needed to repeat the work."""

import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

from priorfit.data.output import replacing
from priorfit.report.sheet import Sheet, printable
from priorfit.report.style import Drawing, rendered

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; margin: 0 auto;
  max-width: 68rem; padding: 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.2rem; margin-top: 2rem } p { max-width: 48rem }
.warning { border-left: 4px solid #b00020; padding-left: 0.7rem }
.scroll { overflow-x: auto; overflow-wrap: normal }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 0.2rem 0.7rem; border-bottom: 1px solid #ddd }
.pictures { display: grid; gap: 2rem;
  grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)) }
figure { margin: 0; break-inside: avoid } img { width: 100%; max-width: 36rem }
figcaption { font-size: 0.9rem } figcaption b { display: block; font-size: 1rem }
@media (max-width: 40rem) { table { font-size: 0.75rem } th, td { padding: 0.2rem 0.3rem } }
dt { font-weight: 600 } dd { margin: 0 0 0.6rem }
"""


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    draw: Drawing


@dataclass(frozen=True)
class Page:
    title: str
    sentences: Sequence[str]  # one that starts with "! " is a warning
    sheets: Sequence[Sheet]
    pictures: Sequence[Picture]
    left_out: Sequence[str]  # why some pictures are missing
    record: Mapping[str, str]

    def html(self) -> str:
        record = "".join(f"<dt>{_safe(k)}</dt><dd>{_safe(v)}</dd>" for k, v in self.record.items())
        parts = [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">",
            f"<title>{_safe(self.title)}</title><style>{_STYLE}</style></head><body>",
            f"<h1>{_safe(self.title)}</h1>",
            *map(_paragraph, self.sentences),
            "<h2>Estimates</h2>",
            *(sheet.html() for sheet in self.sheets),
            '<h2>Pictures</h2><div class="pictures">',
            *map(_figure, self.pictures),
            "</div>",
            *map(_paragraph, self.left_out),
            f"<h2>To repeat this</h2><dl>{record}</dl></body></html>",
        ]
        return "\n".join(parts)

    def save(self, path: str | os.PathLike[str]) -> None:
        content = self.html().encode()
        with replacing(path) as stream:
            stream.write(content)


def _safe(text: str) -> str:
    return escape(printable(text))


def _paragraph(sentence: str) -> str:
    kind = ' class="warning"' * sentence.startswith("! ")
    return f"<p{kind}>{_safe(sentence.removeprefix('! '))}</p>"


def _figure(picture: Picture) -> str:
    source = f"data:image/svg+xml;base64,{b64encode(rendered(picture.draw, 'svg')).decode()}"
    title = _safe(picture.title)
    caption = f"<figcaption><b>{title}</b>{_safe(picture.caption)}</figcaption>"
    return f'<figure>{caption}<img alt="{title}" src="{source}"></figure>'
