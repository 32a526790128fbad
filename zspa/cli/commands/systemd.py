"""`zspa-node systemd`."""

import pwd
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import click

from zspa.cli.commands.command import load_configuration
from zspa.cli.file.configuration import Configuration
from zspa.cli.file.references import fill_in
from zspa.cli.terminal import one_line, say
from zspa.errors import Error, Invalid
from zspa.kinds.mistakes import WrongSetting
from zspa.kinds.settings import KindSettings
from zspa.web.listening import parse_listen

_UNIT = """\
[Unit]
Description=zspa ({file})
After=network.target
StartLimitIntervalSec=0

[Service]
Type=notify
User={user}
WorkingDirectory={base}/
ExecStart={start}
ExecReload=/bin/sh -c "kill -HUP ${{MAINPID}}"
EnvironmentFile=-{environment}
SyslogIdentifier=zspa
Restart=always
RestartSec=10
WatchdogSec=120
TimeoutStartSec=900
TimeoutStopSec=90
# The launcher stops the actors in their order, and starts one again that ran out of memory.
KillMode=mixed
OOMPolicy=continue

ProtectSystem=strict
ProtectHome=read-only
{writable}
PrivateTmp={private_tmp}
NoNewPrivileges=yes
CapabilityBoundingSet={capabilities}
AmbientCapabilities={capabilities}
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""
_TEMPORARY = [Path("/tmp"), Path("/var/tmp")]


@click.command()
@click.argument("actors", nargs=-1, metavar="[ACTOR]...")
@click.option(
    "--user", metavar="NAME", help="Who runs it. Default: the owner of the state folder, or else of the file."
)
@click.option(
    "--writable",
    metavar="DIR",
    multiple=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A further folder in which it may write; repeatable.",
)
def systemd(actors: Sequence[str], user: str | None, writable: Sequence[Path]) -> None:
    """Print a systemd unit that runs the file's actors, or those named.

    They may write in the state folder and in the folders of their solutions, and nowhere else.
    """
    configuration = load_configuration()
    chosen = configuration.chosen(actors)
    file, program = configuration.file.resolve(), Path(sys.argv[0]).absolute()
    if re.search(r"[\"'\\]", str(program)):
        raise Invalid(f"systemd runs no program with a quote or backslash in its path; install zspa outside {program}")
    settings = list(_settings_of(configuration, chosen))
    written = [folder for each in settings for folder in each.written_folders(configuration.file.parent)]
    folders = [_nearest_existing(folder) for folder in (configuration.state, *written, *writable)]
    # A private /tmp would hide them.
    uses_tmp = any(path.is_relative_to(tmp) for path in (file, program.resolve(), *folders) for tmp in _TEMPORARY)
    ports = [int(where.rstrip("/").rpartition(":")[2]) for each in settings for where in each.listens().values()]
    ports += _ports_of_pages(configuration, chosen)
    arguments = ["-c", str(configuration.file), "run", *actors]
    unit = _UNIT.format(
        file=_text(configuration.file),
        user=_user(configuration, user),
        base=_text(configuration.file.parent),
        start=" ".join([_word(program), *(_word(each).replace("$", "$$") for each in arguments)]),
        environment=_text(re.sub(r"[][*?\\]", r"\\\g<0>", str(configuration.file.with_name("zspa.env")))),
        writable="\n".join(
            f"ReadWritePaths={_word(f'-{folder}')}" for folder in dict.fromkeys(folders + _TEMPORARY * uses_tmp)
        ),
        private_tmp="no" if uses_tmp else "yes",
        capabilities="CAP_NET_BIND_SERVICE" if any(0 < port < 1024 for port in ports) else "",
    )
    click.echo(unit, nl=False)


def _settings_of(configuration: Configuration, actors: Sequence[str]) -> Iterator[KindSettings]:
    for actor in actors:
        try:
            configuration.table(actor)
        except Error as error:
            # The unit may well get a variable that this shell lacks.
            say(f"if {actor} writes files outside the state folder, name their folder with --writable: {error}")
        else:
            yield configuration.settings(actor)


def _ports_of_pages(configuration: Configuration, actors: Sequence[str]) -> Iterator[int]:
    """Of the metrics and workbenches. Only `listen` is read, since this shell may lack their tokens."""
    document, kinds = configuration.document, configuration.kinds
    for table in document.get("metrics"), *(document[kinds[actor]][actor].get("workbench") for actor in actors):
        if isinstance(table, dict) and isinstance(listen := table.get("listen"), str):
            with suppress(Error, WrongSetting):
                yield parse_listen(fill_in(listen, (), configuration.secrets)).port


def _nearest_existing(folder: Path) -> Path:
    """One that is not there yet is made in there."""
    return next(path for path in (folder.resolve(), *folder.resolve().parents) if path.is_dir())


def _user(configuration: Configuration, named: str | None) -> str:
    if named is None:
        owner = (configuration.state if configuration.state.exists() else configuration.file).stat().st_uid
        named = next((entry.pw_name for entry in pwd.getpwall() if entry.pw_uid == owner), str(owner))
    if not re.fullmatch(r"\w[\w.@-]*", named):
        raise Invalid(f"{named!r} cannot name a user; give --user a name such as zspa")
    if named == "root":
        say("it will run as root, and may then write only root's own files; name another user with --user")
    return named


def _text(value: object) -> str:
    """Spelled so that systemd finds no specifier in it."""
    if one_line(text := str(value)) != text:
        raise Invalid(f"a unit cannot hold the path {one_line(text)}, which has a control character; rename it")
    return text.replace("%", "%%")


def _word(value: object) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", _text(value)) + '"'
