"""Actors on ZeroMQ that keep business systems in step."""

from importlib import import_module
from typing import TYPE_CHECKING

from zspa.errors import (
    ActorFailed,
    ConfigError,
    Damaged,
    Error,
    Forbidden,
    Full,
    InUse,
    Invalid,
    LockLost,
    NotAdmitted,
    NotFound,
    Rewound,
    Stopped,
    TimedOut,
    TooLarge,
    Unreachable,
    WrongKey,
)

if TYPE_CHECKING:
    from zspa.actors.actor import Actor
    from zspa.actors.handlers import handler
    from zspa.actors.ref import Ended, Ref
    from zspa.actors.restarts import Restart
    from zspa.agent.connectors.base import Connector, Rejected, Uncertain
    from zspa.agent.connectors.simple import SimpleConnector
    from zspa.agent.model.tables import Column, Selection, Table
    from zspa.bus.administration import Rights
    from zspa.bus.domain import Delivery, Domain, Publisher, Subscription
    from zspa.bus.message import Message
    from zspa.custom.node import SiteNode
    from zspa.hub.client import HubClient
    from zspa.hub.http_face import mount_hub
    from zspa.hub.registration import Registration
    from zspa.node import Node
    from zspa.services.caller import Caller
    from zspa.services.messages import Json, Request, Xml
    from zspa.services.service import Service
    from zspa.trust.domain import SealedDomain

# Loaded on first use, so that `zspa-node --help` and small processes pay only for what they touch.
_HOMES = {
    "Actor": "zspa.actors.actor",
    "Caller": "zspa.services.caller",
    "Column": "zspa.agent.model.tables",
    "Connector": "zspa.agent.connectors.base",
    "Delivery": "zspa.bus.domain",
    "Domain": "zspa.bus.domain",
    "Ended": "zspa.actors.ref",
    "HubClient": "zspa.hub.client",
    "Json": "zspa.services.messages",
    "Message": "zspa.bus.message",
    "Node": "zspa.node",
    "Publisher": "zspa.bus.domain",
    "Ref": "zspa.actors.ref",
    "Registration": "zspa.hub.registration",
    "Rejected": "zspa.agent.connectors.base",
    "Request": "zspa.services.messages",
    "Restart": "zspa.actors.restarts",
    "Rights": "zspa.bus.administration",
    "Service": "zspa.services.service",
    "Selection": "zspa.agent.model.tables",
    "SimpleConnector": "zspa.agent.connectors.simple",
    "SealedDomain": "zspa.trust.domain",
    "SiteNode": "zspa.custom.node",
    "Subscription": "zspa.bus.domain",
    "Table": "zspa.agent.model.tables",
    "Uncertain": "zspa.agent.connectors.base",
    "Xml": "zspa.services.messages",
    "handler": "zspa.actors.handlers",
    "mount_hub": "zspa.hub.http_face",
}

__all__ = [
    "Actor",
    "ActorFailed",
    "Caller",
    "Column",
    "ConfigError",
    "Connector",
    "Damaged",
    "Delivery",
    "Domain",
    "Ended",
    "Error",
    "Forbidden",
    "Full",
    "HubClient",
    "InUse",
    "Invalid",
    "Json",
    "LockLost",
    "Message",
    "Node",
    "NotAdmitted",
    "NotFound",
    "Publisher",
    "Ref",
    "Registration",
    "Rejected",
    "Request",
    "Restart",
    "Rewound",
    "Rights",
    "SealedDomain",
    "Selection",
    "Service",
    "SimpleConnector",
    "SiteNode",
    "Stopped",
    "Subscription",
    "Table",
    "TimedOut",
    "TooLarge",
    "Uncertain",
    "Unreachable",
    "WrongKey",
    "Xml",
    "handler",
    "mount_hub",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'zspa' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value
