"""Mistakes on the command line, and errors cut down to one line."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """A mistake by the user. The command prints it as one line, and exits with status 2."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, if `word` is close to a known one."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def one_line(error: BaseException) -> str:
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def printable(text: str) -> str:
    """With line breaks and a terminal's control characters spelled out."""
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)
