"""Reads and writes canonical requests and responses, in XML or with the same fields in JSON."""

import re
from functools import lru_cache

from zspa.bus.names import check_name
from zspa.errors import ActorFailed, Invalid, TooLarge
from zspa.services import json_form, xml_form
from zspa.services.messages import (
    MAX_DOCUMENT_BYTES,
    MAX_NAME_CHARACTERS,
    PROXY,
    Failure,
    Fields,
    Format,
    Json,
    Request,
    Response,
    Text,
    Xml,
    form_of,
)

_REQUEST = ("service", "client", "requestData", "replyTo")
_FOR_PROXY = ("service", "requestData", "liveTime")
_RESPONSE = ("service", "client", "responseData", "error", "errorCode", "stale")
_NO_ERROR = {"false", "0", "{}", "[]"}
"""What other systems put in `error` beside an answer."""
_STARTS_AS_JSON = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*+[{\[]")
_SECONDS = re.compile(r"[0-9]{1,12}(\.[0-9]{1,20})?")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ufffe\uffff]")


def format_of(document: bytes) -> Format:
    return "json" if _STARTS_AS_JSON.match(document) else "xml"


def read_request(document: bytes) -> Request:
    """One for the proxy comes back as the request that it holds, with its `live_time`."""
    format = format_of(document)
    fields = _read(format, document, "request", _REQUEST)
    service, client = _name(fields, "service", "request"), _name(fields, "client", "request")
    data, live_time = _field(fields, "requestData", "request"), None
    if service == PROXY:
        inner, where = _for_proxy(data), "request for the proxy"
        service, data = _name(inner, "service", where), _field(inner, "requestData", where)
        live_time = _seconds(inner, "liveTime", where)
        if service == PROXY:
            raise Invalid("the proxy cannot be asked through itself; name the real service in the requestData")
    reply_to = _name(fields, "replyTo", "request") if "replyTo" in fields else None
    return Request(check_name("service", service), client, data, "", live_time, format, reply_to or None)


def salvage_request(document: bytes) -> Request:
    """As much of a malformed request as an error response can use."""
    try:
        fields = _read(format_of(document), document, "request", ("service", "client", "replyTo"))
    except (Invalid, TooLarge):
        fields = {}
    names = {name: _as_name(value) or "" for name, value in fields.items()}
    service, client = names.get("service", ""), names.get("client", "")
    return Request(service, client, "", format=format_of(document), reply_to=names.get("replyTo") or None)


def write_request(request: Request) -> bytes:
    fields: dict[str, str | Fields] = {
        "service": request.service,
        "client": request.client,
        "requestData": request.data,
    }
    if request.live_time is not None:
        fields |= {"service": PROXY, "requestData": _wrapped(request, _number(request.live_time))}
    if request.reply_to:
        fields["replyTo"] = request.reply_to
    return _write(request.format, "request", fields)


def read_response(document: bytes) -> Response:
    fields = _read(format_of(document), document, "response", _RESPONSE)
    service, client = _name(fields, "service", "response"), _name(fields, "client", "response")
    if (text := fields.get("error", "").strip()) and not (text.lower() in _NO_ERROR and "responseData" in fields):
        return Response(service, client, failure=Failure(fields.get("errorCode", ActorFailed.code).strip(), text))
    stale = _seconds(fields, "stale", "response") if fields.get("stale", "") not in ("", "false") else None
    return Response(service, client, _field(fields, "responseData", "response"), stale=stale)


def write_response(response: Response, format: Format) -> bytes:
    fields = {"service": response.service, "client": response.client}
    if response.failure:
        fields |= {"error": response.failure.text.strip() or response.failure.code, "errorCode": response.failure.code}
    else:
        fields["responseData"] = response.data
    if response.stale is not None:
        fields["stale"] = _number(response.stale)
    return _write(format, "response", fields)


def _read(format: Format, document: bytes, root: str, names: tuple[str, ...]) -> dict[str, Text]:
    _check_size(document, root)
    return (json_form.read if format == "json" else xml_form.read)(document, root, names)


def _write(format: Format, root: str, fields: Fields) -> bytes:
    return _check_size((json_form.write if format == "json" else xml_form.write)(root, fields), root)


def _check_size(document: bytes, root: str) -> bytes:
    if len(document) > MAX_DOCUMENT_BYTES:
        raise TooLarge(f"the {root} has {len(document)} bytes, and the limit is {MAX_DOCUMENT_BYTES}")
    return document


def _wrapped(request: Request, live_time: Json) -> str | Fields:
    """As text, which is quicker to read, wherever that keeps the data exactly."""
    if form_of(request.data) == Text.form and request.data == request.data.strip():
        return f"{request.service} {request.data} {live_time}"
    return {"service": request.service, "requestData": request.data, "liveTime": live_time}


def _for_proxy(data: Text) -> dict[str, Text]:
    if isinstance(data, Xml) and data.startswith("<"):
        return xml_form.read_nested(data, "requestData", _FOR_PROXY)
    if isinstance(data, Json):
        return json_form.read(data, "requestData for the proxy", _FOR_PROXY)
    head = data.split(maxsplit=1)
    if len(head) < 2:
        raise Invalid("the requestData for the proxy must be the service, its data and the live time: balance EUR 60")
    *between, live_time = head[1].rsplit(maxsplit=1)
    return {"service": Text(head[0]), "requestData": type(data)(*between), "liveTime": Text(live_time)}


def _field(fields: dict[str, Text], name: str, where: str) -> Text:
    if name not in fields:
        raise Invalid(f"the {where} has no {name}; add it, spelled like that")
    return fields[name]


def _name(fields: dict[str, Text], name: str, where: str) -> str:
    if (text := _as_name(_field(fields, name, where))) is None:
        raise Invalid(f"the {name} of the {where} must be one line of text, of up to {MAX_NAME_CHARACTERS} characters")
    return text


def _as_name(value: Text) -> str | None:
    """JSON may spell a client as a number."""
    name = value.strip()
    if len(name) > MAX_NAME_CHARACTERS or not (type(value) is Text or value.isdigit()):
        return None
    return name if name.isprintable() or not _CONTROL.search(name) else None


def _seconds(fields: dict[str, Text], name: str, where: str) -> float:
    if not _SECONDS.fullmatch(text := _field(fields, name, where).strip()):
        raise Invalid(f"the {name} of the {where} is {text[:20]!r}; write a number of seconds, such as 60 or 0.5")
    return float(text)


@lru_cache
def _number(seconds: float) -> Json:
    return Json(f"{seconds:.3f}".rstrip("0").rstrip("."))
