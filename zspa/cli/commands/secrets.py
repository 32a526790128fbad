"""`zspa-node secrets`."""

import click

from zspa.bus.names import check_name
from zspa.cli.commands.command import load_configuration
from zspa.cli.commands.secret_input import read_secret
from zspa.cli.output import json_option, report
from zspa.cli.reaching.operator_key import KEY_FILE
from zspa.cli.terminal import say
from zspa.errors import Invalid, NotFound
from zspa.identity.files import refuse_root
from zspa.kinds.mistakes import suggest


@click.group()
def secrets() -> None:
    """Keep the values of "${secret:NAME}" in the file's secret store."""


@secrets.command("set", context_settings={"allow_extra_args": True})
@click.argument("name")
def set_(name: str) -> None:
    """Set the secret NAME to what standard input holds, less the line breaks at its end."""
    if click.get_current_context().args or "=" in name:
        raise Invalid("other users can see a command's arguments, so pass the value on standard input instead")
    configuration = load_configuration()
    refuse_root(configuration.state, configuration.state / KEY_FILE)
    configuration.secrets().set(check_name("secret", name), read_secret("value").encode())
    say(f"Set {name}. Actors read it when they start.")


@secrets.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the names of the secrets. No command shows a value."""
    names = load_configuration().secrets().names()
    report([{"name": name} for name in names], as_json, columns=["name"], empty="No secrets.")


@secrets.command()
@click.argument("name")
def delete(name: str) -> None:
    """Delete the secret NAME."""
    store = load_configuration().secrets()
    if name not in (names := store.names()):
        raise NotFound(f"there is no secret {name!r}; {suggest(name, names)}")
    store.delete(name)
    say(f"Deleted {name}.")
