"""`zspa-node restore`."""

import asyncio
from contextlib import ExitStack
from pathlib import Path

import click

from zspa.backup.contents import lasting_files
from zspa.backup.manifest import CONFIGURATION, Manifest
from zspa.backup.restoring import drafted, move_in
from zspa.cli.commands.backup import folder_argument, report_folders, tidy_up_when_terminated
from zspa.cli.file.configuration import Configuration
from zspa.cli.output import json_option
from zspa.cli.reaching.presence import LockFile, Presence
from zspa.cli.terminal import say
from zspa.errors import InUse, Invalid
from zspa.identity.files import refuse_root, write_private
from zspa.identity.folder import FolderLock
from zspa.kinds.mistakes import suggest
from zspa.kinds.registry import settings_class
from zspa.kinds.toml import read_toml


@click.command()
@folder_argument
@click.argument("actors", metavar="[ACTOR]...", nargs=-1)
@click.option("--replace", is_flag=True, help="Move the state that is here now aside. It is not deleted.")
@json_option
@click.pass_obj
def restore(file: Path, folder: Path, actors: tuple[str, ...], replace: bool, as_json: bool) -> None:
    """Bring back the state in the backup DIR, or only that of the named actors. They must not be running.

    If there is no configuration file, that is brought back too.
    """
    tidy_up_when_terminated()
    manifest = Manifest.read(folder)
    folders = _chosen(manifest, actors)
    manifest.verify(folder)
    saved_file, has_file = folder / manifest.copy / CONFIGURATION, file.exists()
    configuration = Configuration(file, None if has_file else read_toml(saved_file))
    state = configuration.state
    refuse_root(state, state)
    with ExitStack() as holding:
        _keep_out(state, folders, holding)
        if not replace and (taken := [name for name in folders if lasting_files(state / name)]):
            raise InUse(f"{state} already has the state of {', '.join(taken)}; add --replace to move that aside")
        with drafted(manifest, folder, state, folders) as ready:
            kinds = {name: settings_class(kind) for name, kind in configuration.kinds.items() if name in folders}
            advice = [line for name, kind in kinds.items() for line in kind.carry_over(state / name, ready / name)]
            if not has_file:
                write_private(configuration.file, saved_file.read_bytes())
            former = move_in(ready, state, folders)
    report_folders(manifest, folders, as_json)
    say(f"Restored {state} as it was on {manifest.made:%Y-%m-%d at %H:%M:%S} UTC.")
    if former:
        say(f"The former state is in {former}; delete that once all is well.")
    if not has_file:
        say(f"Wrote {configuration.file}.")
    elif file.read_bytes() != saved_file.read_bytes():
        say(f"Left {configuration.file} as it is, which differs from {saved_file}.")
    if strangers := [name for name in folders if name in manifest.identities and name not in configuration.kinds]:
        say(f"The file has no actor named {' or '.join(strangers)}, so that state is not used.")
    say("Make sure that these actors run nowhere else. Then run them, and `zspa-node status` names what needs you.")
    for line in dict.fromkeys(advice):
        say(line)


def _chosen(manifest: Manifest, actors: tuple[str, ...]) -> list[str]:
    for actor in actors:
        if actor not in manifest.folders:
            raise Invalid(f"the backup has no actor {actor!r}; {suggest(actor, manifest.folders)}")
    return list(dict.fromkeys(actors)) or manifest.folders


def _keep_out(state: Path, folders: list[str], holding: ExitStack) -> None:
    """Refuse if anybody uses these folders, and let nobody begin to, as `run` would."""
    try:
        if not holding.enter_context(LockFile(state, ".restoring.lock")).take(shared=False):
            raise InUse("another restore is at work")
        for name in folders:
            presence = Presence(state / name)
            asyncio.run(presence.claim(holding.enter_context(presence.launching())))
            holding.callback(FolderLock(presence.folder).release)
    except InUse as error:
        raise InUse(f"nothing was restored, since {str(error).partition('; ')[0]}; stop that first") from None
