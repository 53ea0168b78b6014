"""The exception for invalid input, and helpers for its messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(Exception):
    """Invalid input. The message names the location, the cause and the remedy."""


@contextmanager
def name_task(name: str) -> Iterator[None]:
    """Prefix an InputError with the task's key, unless ``name`` is empty."""
    try:
        yield
    except InputError as error:
        if not name:
            raise
        raise InputError(f"tasks.{name}: {error}") from error.__context__


def format_choices(word: str, known: Iterable[str], fallback: str | None = None) -> str:
    """Suggest the closest match of ``word`` in ``known``, or else list ``known``."""
    names = {name.lower(): name for name in known}
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f"did you mean '{names[nearest[0]]}'?"
    return fallback or f"choose from {', '.join(names.values())}"


def escape_control_characters(text: str) -> str:
    """Escape terminal control and bidirectional formatting characters."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
