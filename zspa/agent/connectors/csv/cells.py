"""One cell's text, from and to a value."""

import base64
import re
import unicodedata
from typing import Any

from zspa.agent.mapping.convert import to_text

# What a spreadsheet would run, after any apostrophes. Those get one more, so that reading can take one away.
_FORMULA = re.compile(r"'*+\s*+[=+\-@＝＋－＠]")
# Bytes, exactly as they are written. Text that looks like this gets an apostrophe in the same way.
_BYTES = re.compile(r"""'*+\{"\$bytes":"((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)"\}""")
_NEGATIVE_NUMBER = re.compile(r"-\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?", re.ASCII)
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')
# Letters with their accents apart, as macOS stores them. Normalising all text would also replace rare kanji.
_DECOMPOSED = re.compile(".[\u0300-\u036f\u3099\u309a\u1161-\u11c2]{1,8}")
BROKEN_BYTE = re.compile("[\udc80-\udcff]")
"""What stands for a byte that is not valid UTF-8."""


def read_cell(text: str) -> str | bytes | None:
    if not text or text.isspace():
        return None
    if text[0] == "'" and (_FORMULA.match(text) or _BYTES.fullmatch(text)):
        text = text[1:]
    elif text[0] == "=" and (kept := _KEPT_AS_TEXT.fullmatch(text)):
        text = kept[1]
    elif text[0] == "{" and (binary := _BYTES.fullmatch(text)):
        return base64.b64decode(binary[1])
    if text.isascii():
        return text
    return _DECOMPOSED.sub(lambda letter: unicodedata.normalize("NFC", letter[0]), text).replace("\xa0", " ")


def write_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bytes):
        return '{"$bytes":"' + base64.b64encode(value).decode() + '"}'
    text = to_text(value)
    is_formula = _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text)
    return "'" + text if is_formula or _BYTES.fullmatch(text) else text


def folded(heading: str) -> str:
    """A column's name, without what people vary: case, spaces and the signs that stand for spaces."""
    return re.sub(r"[\s_\-\u200b\ufeff]+", "", str(read_cell(heading.strip()) or "")).casefold()
