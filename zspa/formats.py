"""The format of everything that zspa stores. Whatever a release has written, all later ones must open."""

from enum import Enum
from typing import TypeVar

import msgspec

from zspa.errors import Damaged

Shape = TypeVar("Shape")


class _Versioned(msgspec.Struct):
    format: int


class Format(Enum):
    """A kind of store, with the version that this zspa writes. Raise it when an older zspa would misread the store."""

    IDENTITY = "public identity", 1
    SECRET = "secret", 1
    MEMBERSHIPS = "list of joined domains", 1
    KEYRING = "keyring", 1
    KEYRING_KEY = "key of a keyring", 1
    DOMAIN_MEMORY = "memory of a broker", 1
    LEDGER = "ledger", 2
    TRIGGER_LOG = "trigger log", 1
    BROKER_STORE = "broker's store", 1
    HIGH_WATER = "high-water mark", 1
    PORT = "broker's port", 1
    ENGINE_JOURNAL = "journal on an engine", 1
    BRIDGE_HISTORY = "bridge's memory of its target", 1
    BRIDGE_SENDERS = "bridge's memory of ids", 1
    PROXY_CACHE = "proxy's cache", 1
    FAILED_RUN = "note of a failed run", 1
    CONTACT = "contact of a running actor", 1
    OPERATOR_KEY = "operator's key", 1
    WORKBENCH = "link to a workbench", 1
    MANIFEST = "manifest of a backup", 1
    RESTORATION = "note of a restore", 1

    def __init__(self, store: str, version: int) -> None:
        self.store, self.version = store, version

    def check(self, found: int, where: object) -> None:
        """Refuse a store from a newer zspa, before anything in it is read or changed."""
        if found > self.version:
            raise Damaged(
                f"{where} ({self.store}) has format {found}, from a newer zspa; "
                f"this one reads up to format {self.version}, so upgrade it"
            )

    def encode(self, content: msgspec.Struct) -> bytes:
        """A JSON object, with the version as its member `format`."""
        return msgspec.json.encode({"format": self.version, **msgspec.to_builtins(content)})

    def decode(self, stored: bytes, shape: type[Shape], where: object) -> Shape:
        """The version comes first, since a newer store may have any shape. Raises `DecodeError` for a damaged one."""
        try:
            self.check(msgspec.json.decode(stored, type=_Versioned).format, where)
            return msgspec.json.decode(stored, type=shape)
        except (UnicodeDecodeError, RecursionError) as error:
            raise msgspec.DecodeError(str(error)) from None
