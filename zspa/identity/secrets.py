"""Where identities, keys and credentials are kept."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec
from nacl.exceptions import CryptoError
from nacl.pwhash import argon2id
from nacl.secret import Aead

from zspa.errors import ConfigError, Damaged, Error
from zspa.formats import Format
from zspa.identity.files import refuse_root, write_private


class SecretStore(ABC):
    """Named secrets. A store that cannot be read raises; only a secret known to be absent is None."""

    @abstractmethod
    def get(self, name: str) -> bytes | None: ...

    @abstractmethod
    def set(self, name: str, value: bytes) -> None: ...

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def names(self) -> list[str]: ...


class _SecretFile(msgspec.Struct, omit_defaults=True):
    value: bytes = b""
    salt: bytes | None = None
    """Present if the value is encrypted under a passphrase."""


class FileSecrets(SecretStore):
    """One file per secret, readable by its owner alone.

    On first use, secrets that are plain or under the `former` passphrase are written again under the present one.
    """

    def __init__(self, folder: Path, passphrase: str | None = None, former: str | None = None) -> None:
        self._former = FileSecrets(folder, former) if former else None
        self._folder = folder
        self._passphrase = passphrase
        self._ciphers: dict[bytes, Aead] = {}
        self._unlocked = False

    def get(self, name: str) -> bytes | None:
        self._unlock()
        return self._read(name)

    def set(self, name: str, value: bytes) -> None:
        self._unlock()
        self._write(name, value)

    def delete(self, name: str) -> None:
        with self._explaining():
            self._path(name).unlink(missing_ok=True)

    def names(self) -> list[str]:
        self._unlock()
        return self._listed()

    def _listed(self) -> list[str]:
        with self._explaining():
            paths = list(self._folder.iterdir()) if self._folder.exists() else []
        return sorted(unquote(path.stem) for path in paths if path.suffix == ".secret")

    def _unlock(self) -> None:
        """Bring every file under the passphrase. All are opened first, so that a wrong one changes nothing."""
        if self._unlocked:
            return
        outdated = {}
        for name in self._listed():
            try:
                if (file := self._load(name)) and self._passphrase is not None and not file.salt:
                    outdated[name] = file.value
                self._read(name)
            except ConfigError:
                if not self._former:
                    raise
                outdated[name] = self._former._read(name) or b""
        for name, value in outdated.items():
            self._write(name, value)
        self._unlocked = True

    def _read(self, name: str) -> bytes | None:
        file = self._load(name)
        if file is None or file.salt is None:
            return file.value if file else None
        try:
            return self._cipher(file.salt).decrypt(file.value, name.encode())
        except (CryptoError, ValueError):
            raise ConfigError(f"the passphrase does not open {self._path(name)}; correct secrets.passphrase") from None

    def _write(self, name: str, value: bytes) -> None:
        file = _SecretFile(value)
        if self._passphrase is not None:
            # A folder shares one salt, so that a process pays for Argon2id once.
            salt = next(iter(self._ciphers), None) or os.urandom(argon2id.SALTBYTES)
            file = _SecretFile(bytes(self._cipher(salt).encrypt(value, name.encode())), salt)
        with self._explaining():
            refuse_root(self._folder, self._folder)
            write_private(self._path(name), Format.SECRET.encode(file))

    def _load(self, name: str) -> _SecretFile | None:
        path = self._path(name)
        with self._explaining():
            try:
                return Format.SECRET.decode(path.read_bytes(), _SecretFile, path)
            except FileNotFoundError:
                return None
            except msgspec.DecodeError:
                raise Damaged(f"{path} is damaged; restore it from a backup") from None

    def _cipher(self, salt: bytes) -> Aead:
        if self._passphrase is None:
            raise ConfigError(f"the secrets in {self._folder} are under a passphrase; give it as secrets.passphrase")
        if salt not in self._ciphers:
            cost = argon2id.OPSLIMIT_MODERATE, argon2id.MEMLIMIT_INTERACTIVE  # 3 passes over 64 MiB suit a small box.
            self._ciphers[salt] = Aead(argon2id.kdf(Aead.KEY_SIZE, self._passphrase.encode(), salt, *cost))
        return self._ciphers[salt]

    def _path(self, name: str) -> Path:
        return self._folder / f"{quote(name, safe='')}.secret"

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(f"cannot use the secret store {self._folder}: {error.strerror}") from None
