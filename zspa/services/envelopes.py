"""How a request crosses one hop: as a bare canonical document, or sealed for its recipients alone."""

from hashlib import blake2b

import msgspec

from zspa.bus.domain import Delivery, Domain
from zspa.bus.message import Message
from zspa.errors import Invalid, Unreachable
from zspa.services.canonical import format_of
from zspa.services.messages import CONTENT_TYPES
from zspa.services.postings import Posting
from zspa.trust.domain import SealedDomain
from zspa.trust.origins import AGENT_ID
from zspa.trust.subscription import SealedDelivery

_CALLER = "caller"
_REPLY_TTL = "replyttl"
_SUBJECT = "request"
_SEALED = "application/vnd.zspa.request"


class Envelope(msgspec.Struct, frozen=True):
    document: bytes
    reply_to: str | None = None
    """Counts only where the document has no `replyTo`."""
    caller: str = ""
    """For whom the sender vouches. Believed only of a router or a proxy."""
    reply_key: bytes | None = None
    """Seals the response. It crosses sealed hops only."""
    accepts_unsealed: bool = True
    """Whether the request may go on to a service that cannot seal."""
    reply_ttl: float | None = None
    """For how long the response is wanted. Once expired, it makes room on its topic."""


class Arrival(msgspec.Struct, frozen=True):
    envelope: Envelope
    sender: str
    sealed: bool
    """If so, `sender` signed it. If not, the domain merely says who sent it."""
    id: str
    """Derived from the sender too, so that no caller's id can shadow another's on the next hop."""
    ttl: float | None


def derived_id(*parts: str) -> str:
    """The same on every attempt, so that the domain drops what is sent twice."""
    return blake2b(msgspec.msgpack.encode(parts), digest_size=16).hexdigest()


def without_sealing(domain: Domain) -> Domain:
    return domain.plain if isinstance(domain, SealedDomain) else domain


def posting_of(
    domain: Domain, topic: str, envelope: Envelope, *, recipients: list[str], id: str, ttl: float | None
) -> Posting:
    """On a `SealedDomain`, for those of `recipients` whom we trust on the topic."""
    if isinstance(domain, SealedDomain):
        if not set(recipients).intersection(domain.peers(topic)):
            raise Unreachable(
                f"{domain.member} is not paired with {' or '.join(recipients)} on the topic {topic}; "
                f"pair them with `zspa-node trust code`"
            )
        body = domain.recipients.box(recipients, topic, msgspec.msgpack.encode(envelope))
        message = Message(body, _SUBJECT, id, _SEALED, {AGENT_ID: domain.id}, ttl=ttl)
    else:
        content_type = CONTENT_TYPES[format_of(envelope.document)]
        message = Message(envelope.document, _SUBJECT, id, content_type, reply_to=envelope.reply_to, ttl=ttl)
        if envelope.caller:
            message.properties[_CALLER] = envelope.caller
        if envelope.reply_ttl:
            message.properties[_REPLY_TTL] = float(envelope.reply_ttl)
    return Posting(domain, topic, message)


def receive(domain: Domain, topic: str, delivery: Delivery) -> Arrival:
    """Raises `KeyMissing` if it was sealed for others, and `Refused` or `Invalid` if it is nobody's to read."""
    message = delivery.message
    origin = delivery.origin if isinstance(delivery, SealedDelivery) else None
    if origin and isinstance(domain, SealedDomain):
        envelope = _unbox(domain, topic, origin.id, message)
    else:
        caller, ttl = str(message.properties.get(_CALLER, "")), message.properties.get(_REPLY_TTL)
        envelope = Envelope(message.body, message.reply_to, caller, reply_ttl=ttl if isinstance(ttl, float) else None)
    arrival_id = derived_id(origin.id if origin else "", delivery.sender, message.id)
    return Arrival(envelope, delivery.sender, origin is not None, arrival_id, message.ttl)


def unsealed(domain: SealedDomain, topic: str, opened: Message) -> Message:
    """An opened message with its document for a body, for a person to look at."""
    if opened.content_type != _SEALED:
        return opened
    document = _unbox(domain, topic, str(opened.properties.get(AGENT_ID)), opened).document
    return msgspec.structs.replace(opened, body=document, content_type=CONTENT_TYPES[format_of(document)])


def _unbox(domain: SealedDomain, topic: str, sender_id: str, message: Message) -> Envelope:
    try:
        return msgspec.msgpack.decode(domain.recipients.unbox(sender_id, topic, message.body), type=Envelope)
    except msgspec.DecodeError as error:
        raise Invalid(f"the sealed request is malformed: {error}") from None
