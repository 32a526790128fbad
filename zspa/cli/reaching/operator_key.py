"""The key with which commands are admitted to the actors of a file."""

import os
from pathlib import Path

import msgspec

from zspa.cli.reaching.presence import LockFile
from zspa.errors import Error
from zspa.formats import Format
from zspa.identity.files import refuse_root
from zspa.identity.keys import KEY_BYTES, Identity

KEY_FILE = ".operator"
"""In the state folder. Its owner is the user who runs the actors."""
_FILE_BYTES = 4096


class _Seed(msgspec.Struct):
    seed: bytes


class OperatorKey(LockFile):
    """The identity that a site's actors admit as their operator. Whoever can read the state folder can use it.

    It lasts while any process holds it, so a command outlives a broker's restart, and the first to come after that
    replaces it, so a copy in a backup soon opens nothing.
    """

    def __init__(self, state: Path) -> None:
        path = self._path = state / KEY_FILE
        refuse_root(state, path)
        super().__init__(state, path.name)

    async def hold(self) -> None:
        if self.take(shared=False):
            self.write(Format.OPERATOR_KEY.encode(_Seed(os.urandom(KEY_BYTES))).ljust(_FILE_BYTES))
        await self.wait(shared=True)

    async def identity(self) -> Identity:
        await self.hold()
        try:
            return Identity(Format.OPERATOR_KEY.decode(self.read(_FILE_BYTES), _Seed, self._path).seed)
        except msgspec.DecodeError:
            raise Error("another zspa-node failed to write the operator's key to the state folder; try again") from None
