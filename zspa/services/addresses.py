"""The topics of requests, services and replies."""

from collections.abc import Iterable
from functools import lru_cache

from zspa.bus.names import check_name
from zspa.kinds.site import Need

REQUESTS = "requests"
"""The router's topic. Like every queue here, it has one subscription, of the same name."""

_QUEUE = "service."
_REPLIES = ".replies"


def queue_of(service: str) -> str:
    return _QUEUE + service


def replies_of(member: str) -> str:
    return member + _REPLIES


def services_of(needs: Iterable[Need]) -> list[str]:
    """The services whose queues an actor with these needs reads."""
    topics = (need.topic for need in needs if need.right == "subscribe")
    return [topic.removeprefix(_QUEUE) for topic in topics if topic.startswith(_QUEUE)]


@lru_cache(maxsize=8)
def split(address: str) -> tuple[str, str]:
    """The topic and subject of a reply address: `TOPIC`, or `MEMBER.replies.SUBJECT`.

    The last few are remembered, since each step of a request asks again.
    """
    member, found, rest = f"{address}.".rpartition(f"{_REPLIES}.")
    topic, subject = (replies_of(member), rest.removesuffix(".")) if found else (address, "")
    return check_name("reply topic", topic), subject and check_name("reply subject", subject)
