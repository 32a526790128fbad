"""The fields of an XML message.

It uses expat without namespace processing, since a tree would rename the prefixes of the data that it passes on.
"""

import codecs
import re
from collections.abc import Collection
from xml.parsers import expat

from zspa.errors import Invalid, TooLarge
from zspa.services.messages import MAX_DEPTH, MAX_DOCUMENT_BYTES, Fields, Text, Xml

_SPACE = " \t\r\n"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_PREFIXES = re.compile(r"(?<![\w.-])[\w.-]++(?=:)")
_IN_ATTRIBUTE = str.maketrans({'"': "&quot;", "\n": "&#10;", "\t": "&#9;"})
# Expat itself reads "UTF-8" by that name only, UTF-16, and the encodings of one byte a character.
_MULTIBYTE = {"utf-8", "shift_jis", "cp932", "euc_jp", "gb2312", "gbk", "gb18030", "big5", "cp950", "euc_kr", "cp949"}
_MAX_ENCODING_CHARACTERS = 40
_FIELD_DEPTH = 2


class _Multibyte(Exception):
    """Names a declared encoding that expat cannot decode."""


def read(document: bytes | str, root: str, names: Collection[str], around: int = 0) -> dict[str, Text]:
    """The children of `root` that have one of `names`, in whatever namespace. `around` elements will enclose it."""
    try:
        try:
            return _Reader(root, names, MAX_DEPTH - around).read(document.lstrip())
        except _Multibyte as declared:
            assert isinstance(document, bytes)
            return _Reader(root, names, MAX_DEPTH - around).read(document.lstrip().decode(str(declared)))
    except Invalid:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise Invalid(f"the {root} is neither a JSON object nor well-formed XML: {error}") from None


def read_nested(data: Xml, name: str, names: Collection[str]) -> dict[str, Text]:
    return read(f"<{name}>{data}</{name}>", name, names)


def write(root: str, fields: Fields) -> bytes:
    return f"<{root}>{_elements(fields, 1)}</{root}>".encode()


def _elements(fields: Fields, around: int) -> str:
    written = ""
    for name, content in fields.items():
        if not isinstance(content, str):
            content = _elements(content, around + 1)
        elif not content.isprintable() and (found := _NOT_XML.search(content)):
            raise Invalid(
                f"the {name} holds U+{ord(found[0]):04X}, which XML cannot carry; encode the data, or use JSON"
            )
        elif isinstance(content, Xml):
            # Read alone, it cannot close its element and open another.
            read(f"<{name}>{content}</{name}>", name, (), around)
        else:
            content = _escaped(content)
        written += f"<{name}>{content}</{name}>"
    return written


class _Reader:
    def __init__(self, root: str, names: Collection[str], max_depth: int) -> None:
        self._root, self._names, self._max_depth = root, names, max_depth
        self._fields: dict[str, Text] = {}
        self._depth = 0
        self._root_attributes: dict[str, str] = {}
        self._field_attributes: dict[str, str] = {}
        self._field: str | None = None
        self._texts: list[str] = []
        """Since the last piece of markup."""
        self._content: _Content | None = None
        """Made when the field turns out to hold more than text."""

    def read(self, document: bytes | str) -> dict[str, Text]:
        parser = expat.ParserCreate(intern=None)
        parser.StartDoctypeDeclHandler = self._refuse_doctype
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._texts.append
        parser.CommentHandler, parser.ProcessingInstructionHandler = self._comment, self._instruction
        parser.buffer_text = True
        if isinstance(document, bytes):
            parser.XmlDeclHandler = self._check_encoding
        parser.Parse(document, True)
        return self._fields

    def _refuse_doctype(self, *_: object) -> None:
        raise Invalid(f"the {self._root} has a DOCTYPE; DTDs and entities are refused, so send it without")

    def _check_encoding(self, version: str, encoding: str | None, standalone: int) -> None:
        if encoding and len(encoding) > _MAX_ENCODING_CHARACTERS:
            raise Invalid(f"the {self._root} declares an encoding that does not exist")
        if encoding and encoding.lower() != "utf-8" and codecs.lookup(encoding).name in _MULTIBYTE:
            raise _Multibyte(encoding)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        depth = self._depth = self._depth + 1
        if depth > self._max_depth:
            raise TooLarge(f"the XML is nested deeper than the limit of {MAX_DEPTH} elements")
        if self._field:
            self._content_so_far().start(name, attributes)
        elif depth == _FIELD_DEPTH and (field := name.rpartition(":")[2]) in self._names:
            if field in self._fields:
                raise Invalid(f"the {self._root} has more than one <{field}>")
            self._field, self._field_attributes = field, attributes
            self._texts.clear()
        elif depth == 1:
            if name.rpartition(":")[2] != self._root:
                raise Invalid(f"the outer element is <{name[:40]}>, and must be <{self._root}>")
            self._root_attributes = attributes

    def _end(self, name: str) -> None:
        if self._field and self._depth == _FIELD_DEPTH:
            self._fields[self._field] = self._content_so_far().result() if self._content else Text("".join(self._texts))
            self._field = self._content = None
        elif self._field:
            self._content_so_far().end(name)
        self._depth -= 1

    def _comment(self, text: str) -> None:
        if self._field:
            self._content_so_far().markup.append(f"<!--{text}-->")

    def _instruction(self, target: str, text: str) -> None:
        if self._field:
            self._content_so_far().markup.append(f"<?{target} {text}?>")

    def _content_so_far(self) -> "_Content":
        self._content = self._content or _Content(_declarations(self._root_attributes | self._field_attributes))
        if self._texts:
            self._content.add_text("".join(self._texts))
            self._texts.clear()
        return self._content


class _Content:
    """What is inside one field. Its outer elements take along the namespaces that they use from around them."""

    def __init__(self, inherited: dict[str, str]) -> None:
        self.markup: list[str] = []
        self._texts: list[str] = []
        self._inherited = inherited
        self._inherited_bytes = 0
        self._open: list[tuple[int, dict[str, str]]] = []
        self._nested = False

    def add_text(self, text: str) -> None:
        self._texts.append(text)
        self.markup.append(_escaped(text))

    def start(self, name: str, attributes: dict[str, str]) -> None:
        self._nested = True
        self._open.append((len(self.markup), attributes))
        self.markup += f"<{name}{_written(attributes)}", ">"

    def end(self, name: str) -> None:
        at, attributes = self._open.pop()
        if len(self.markup) == at + 2:
            self.markup[-1] = "/>"
        else:
            self.markup.append(f"</{name}>")
        if self._inherited and not self._open:
            self._declare_inherited(at, attributes)

    def result(self) -> Text:
        return Xml("".join(self.markup).strip(_SPACE)) if self._nested else Text("".join(self._texts))

    def _declare_inherited(self, at: int, own: dict[str, str]) -> None:
        # Values are searched too, since a prefix can be used there: xsi:type="bank:Loan".
        used = sorted({"xmlns", *(f"xmlns:{prefix}" for prefix in _PREFIXES.findall("".join(self.markup[at:])))})
        added = _written({name: self._inherited[name] for name in used if name in self._inherited and name not in own})
        self.markup[at] += added
        self._inherited_bytes += len(added)
        if self._inherited_bytes > MAX_DOCUMENT_BYTES:
            raise TooLarge(f"with its namespaces, the data is larger than the limit of {MAX_DOCUMENT_BYTES} bytes")


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#13;")


def _declarations(attributes: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in attributes.items() if name.partition(":")[0] == "xmlns"}


def _written(attributes: dict[str, str]) -> str:
    return "".join([f' {name}="{_escaped(value).translate(_IN_ATTRIBUTE)}"' for name, value in attributes.items()])
