"""How commands and neighbours find a running actor: a file in its state folder."""

import os
from pathlib import Path

import msgspec

from zspa.formats import Format

CONTACT_FILE = "contact.json"
_FILE_BYTES = 512


class Contact(msgspec.Struct, frozen=True):
    address: str
    """The node's address on this machine."""

    def write(self, folder: Path) -> None:
        # Overwritten in place, which needs no room: a broker must be able to start on a full disk.
        with os.fdopen(os.open(folder / CONTACT_FILE, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(Format.CONTACT.encode(self).ljust(_FILE_BYTES))

    @staticmethod
    def read(folder: Path) -> "Contact | None":
        """The contact of the actor's present or latest run, if it has had one."""
        try:
            return Format.CONTACT.decode((folder / CONTACT_FILE).read_bytes(), Contact, folder / CONTACT_FILE)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
