"""`zspa-node catalogue`."""

import os
from collections.abc import Sequence

import click

from zspa.cli.commands.command import INTERRUPTED, load_configuration, until_stopped
from zspa.cli.file.configuration import Configuration
from zspa.cli.output import json_option, report
from zspa.errors import Invalid
from zspa.hub.client import HubClient
from zspa.hub.environment import TOKEN_VARIABLE
from zspa.hub.settings import RegistrationSettings


@click.command()
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only services with this tag; repeatable.")
@click.option("--hub", "hub_url", metavar="URL", help=f"This hub, not the file's. Its token is ${TOKEN_VARIABLE}.")
@json_option
def catalogue(tags: Sequence[str], hub_url: str | None, as_json: bool) -> int:
    """List the services of the live agents that a hub knows."""
    hub = HubClient(hub_url, os.environ.get(TOKEN_VARIABLE) or None) if hub_url else hub_of(load_configuration())
    if hub is None:
        raise Invalid("the file names no hub; add [registration] with its hub_url, or pass --hub URL")
    if (entries := until_stopped(hub.catalogue(*tags))) is None:
        return INTERRUPTED
    report(entries, as_json, empty="No live agent offers such a service." if tags else "No live agent has a service.")
    return 0


def hub_of(configuration: Configuration) -> HubClient | None:
    """The one with which the file's actors register, or else the one that it runs."""
    fleet = configuration.fleet
    settings = next(iter(fleet.registrations(configuration.kinds)), None)
    if settings is None and fleet.hubs:
        settings = fleet.with_hub(RegistrationSettings(hub_url=fleet.hubs[0]))
    return HubClient(settings.hub_url, settings.token, timeout=5) if settings and settings.hub_url else None
