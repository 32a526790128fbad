"""Reading a secret so that it stays out of process arguments and the shell's history."""

import sys

import click

from zspa.errors import Invalid

MAX_SECRET_CHARACTERS = 16 * 1024


def read_secret(what: str, given: str | None = None) -> str:
    """`given`, unless that is absent or "-": then standard input, without echo on a terminal."""
    if given not in (None, "-"):
        return str(given)
    if sys.stdin is None:
        text = ""
    elif sys.stdin.isatty():
        text = str(click.prompt(what.capitalize(), hide_input=True, err=True))
    else:
        try:
            text = sys.stdin.buffer.read(4 * MAX_SECRET_CHARACTERS + 8).decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise Invalid(f"the {what} on standard input is not UTF-8 text; save it as UTF-8") from None
    if not 0 < len(text) <= MAX_SECRET_CHARACTERS:
        raise Invalid(f"pass the {what} on standard input: from 1 to {MAX_SECRET_CHARACTERS} characters")
    return text
