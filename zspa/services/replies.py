"""How a response gets back.

Whoever asks makes up an address and a key for that one request. So a response needs no correlation id, and only
those to whom the request was sealed can read it, write it, or pass it off as the response to another.
"""

import secrets
from hashlib import blake2b
from typing import Self

import msgspec
from nacl.exceptions import CryptoError
from nacl.secret import Aead

from zspa.bus.domain import Domain
from zspa.bus.message import Message
from zspa.errors import Error, Invalid, TooLarge
from zspa.services import addresses
from zspa.services.canonical import write_response
from zspa.services.envelopes import Arrival, derived_id, without_sealing
from zspa.services.messages import CONTENT_TYPES, MAX_SECONDS, Failure, Format, Request, Response
from zspa.services.postings import Posting

_SEALED = "application/vnd.zspa.response"
_FORMAT = b"zspa response 1\0"


class Ticket(str):
    """A secret from which the subject and the key of one response follow."""

    @classmethod
    def new(cls) -> Self:
        return cls(secrets.token_hex(32))

    @property
    def subject(self) -> str:
        return blake2b(self.encode(), digest_size=16, person=b"zspa subject").hexdigest()

    @property
    def key(self) -> bytes:
        return blake2b(self.encode(), digest_size=Aead.KEY_SIZE, person=b"zspa reply key").digest()

    def open(self, message: Message, *, accept_unsealed: bool) -> bytes | None:
        """The document of a response, or None if it is not from somebody who was asked."""
        if not message.body.startswith(_FORMAT):
            return message.body if accept_unsealed else None
        try:
            return Aead(self.key).decrypt(message.body.removeprefix(_FORMAT))
        except (CryptoError, ValueError):
            return None


class ReturnPath(msgspec.Struct, frozen=True):
    address: str
    key: bytes | None
    format: Format
    id: str
    """Of the request."""
    ttl: float | None = None

    @classmethod
    def of(cls, request: Request, arrival: Arrival) -> Self:
        """Raises `Invalid` if there is no way to reply."""
        key, ttl = arrival.envelope.reply_key, arrival.envelope.reply_ttl
        if not (address := request.reply_to or arrival.envelope.reply_to):
            raise Invalid("the request has no replyTo")
        if key is not None and len(key) != Aead.KEY_SIZE:
            raise Invalid("the key for the reply is malformed")
        if ttl is not None and not 0 < ttl <= MAX_SECONDS:
            raise Invalid("the time to live of the reply is out of range")
        addresses.split(address)
        return cls(address, key, request.format, arrival.id, ttl)

    @property
    def topic(self) -> str:
        return addresses.split(self.address)[0]

    def posting_of(self, domain: Domain, response: Response) -> Posting:
        """Data that cannot be written in the request's format, or is too large, becomes an error response."""

        def instead(error: Error) -> Posting:
            if not isinstance(error, (Invalid, TooLarge)):
                raise error
            return self._posting_of(domain, Response(response.service, response.client, failure=Failure.of(error)))

        try:
            posting = self._posting_of(domain, response)
        except Error as error:
            return instead(error)
        posting.instead = instead
        return posting

    def _posting_of(self, domain: Domain, response: Response) -> Posting:
        body, content_type = write_response(response, self.format), CONTENT_TYPES[self.format]
        if self.key:
            body, content_type = _FORMAT + Aead(self.key).encrypt(body), _SEALED
        topic, subject = addresses.split(self.address)
        message = Message(body, subject, derived_id("response", self.id), content_type, ttl=self.ttl)
        return Posting(without_sealing(domain), topic, message)
