"""Finding a column by the name that someone typed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from priorfit.errors import DataError, listing, suggestion


def tidy(text: str) -> str:
    """Remove differences that cannot be seen: outer and no-break spaces, and accents' forms."""
    return (
        unicodedata.normalize("NFC", text)
        .replace("\u00a0", " ")
        .strip()
        .strip("\ufeff\u200b")
        .strip()
    )


def folded(text: str) -> str:
    return " ".join(tidy(text).casefold().split())


def locate(wanted: Iterable[str], names: Sequence[str], source: str) -> dict[str, int]:
    """Return the position of each wanted name. Letter case matters only if it tells two apart."""
    exact, loose = defaultdict(list), defaultdict(list)
    for i, name in enumerate(names):
        exact[tidy(name)].append(i)
        loose[folded(name)].append(i)
    positions = {}
    for name in wanted:
        found = exact.get(tidy(name)) or loose.get(folded(name))
        if not found:
            known = list(filter(None, map(tidy, names)))
            # A formula cuts a header such as x-1 or a/b at its sign.
            cut = [own for own in known if folded(name) in re.split(r"\W", folded(own))]
            hint = f" In a formula, such a name needs backticks: `{cut[0]}`." if cut else ""
            advice = suggestion(cut[0] if cut else name, known)
            raise DataError(f"There is no column {name!r} in {source}. {advice}{hint}")
        if len(found) > 1:
            raise DataError(
                f"{name!r} matches {len(found)} columns of {source}: "
                f"{listing(names[i] for i in found)}. Spell one exactly, or rename the others."
            )
        positions[name] = found[0]
    return positions
