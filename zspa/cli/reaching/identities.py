"""Getting state folders ready for their actors."""

import time

from zspa.cli.file.configuration import Configuration
from zspa.cli.reaching.presence import HANDOVER_SECONDS, Presence
from zspa.identity.folder import load_identity, public_identity


async def make_identities(configuration: Configuration) -> None:
    """Give every actor its identity before any starts, since a broker admits its neighbours by their keys."""
    for actor in configuration.kinds:
        folder = configuration.folder(actor)
        deadline = time.monotonic() + HANDOVER_SECONDS
        while public_identity(folder) is None:
            if lock := await Presence(folder).try_lock(deadline):
                try:
                    load_identity(folder, configuration.secrets(actor))
                finally:
                    lock.release()
