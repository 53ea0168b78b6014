"""Shorten a set of names to a width, and keep them distinct."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

from dspsim.errors import escape_control_characters
from dspsim.report.formatting import shorten_name

_SEPARATORS = "/._:;"
_FIRST_WORD = re.compile(rf"[{_SEPARATORS}]*([^\W\d_]+)[{_SEPARATORS}]+(?=.)")
_LAST_WORD = re.compile(rf"[{_SEPARATORS}]([^\W\d_]+)$")


def shorten_names(names: Sequence[str], width: int) -> list[str]:
    """Fit each name in ``width`` terminal cells. Different names give different results.

    Words without digits that many names start or end with go first, like the ``/model.`` and
    ``/conv/Conv`` of ``/model.22/cv2.0/conv/Conv``. After that, characters in the middle go.
    """
    escaped = {name: escape_control_characters(name) for name in names}
    shortened = {name: text for name, text in escaped.items() if cell_len(text) <= width}
    long_names = {name: text for name, text in escaped.items() if name not in shortened}
    counts = Counter(w for text in escaped.values() for w in set(re.findall(r"[^\W\d_]+", text)))
    common_words = {word for word, count in counts.items() if count > max(1, len(escaped) / 4)}
    candidates = {
        name: shorten_name(_strip_words(text, common_words, width), width)
        for name, text in long_names.items()
    }
    used = set(shortened.values())
    for number, (name, candidate) in enumerate(candidates.items(), 1):
        if candidate in used:
            candidate = _find_distinct_form(long_names[name], width, used, number)
        used.add(candidate)
        shortened[name] = candidate
    return [shortened[name] for name in names]


def _strip_words(text: str, words: set[str], width: int) -> str:
    prefix = suffix = ""
    while cell_len(prefix + text + suffix) > width:
        if (match := _FIRST_WORD.match(text)) and match[1] in words:
            prefix, text = "..", text[match.end() :]
        elif (match := _LAST_WORD.search(text)) and match[1] in words and match.start():
            suffix, text = "..", text[: match.start()]
        else:
            return text
    return prefix + text + suffix


def _find_distinct_form(text: str, width: int, used: set[str], number: int) -> str:
    """Show the part of ``text`` nearest to its end that is not in ``used``, or else a number."""
    length = width - 4
    for start in range(len(text) - length, -1, -1):
        form = f"..{text[start : start + length]}.."
        if form not in used and cell_len(form) <= width and text[start] not in _SEPARATORS:
            return form
    return f"{shorten_name(text, width - len(str(number)) - 1)}#{number}"
