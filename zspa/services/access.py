"""The router's lists: who may call what, and have it answered where."""

import msgspec

from zspa.bus.names import OPERATOR
from zspa.bus.patterns import matches
from zspa.errors import Forbidden, NotFound
from zspa.kinds.mistakes import suggest
from zspa.services import addresses
from zspa.services.messages import PROXY


class CallerEntry(msgspec.Struct, frozen=True):
    services: list[str]
    """Names or patterns."""
    reply_to: list[str] = []
    """Topics or patterns, besides the caller's own."""
    seal: bool = True


class ServiceEntry(msgspec.Struct, frozen=True):
    providers: list[str]
    """The members that answer."""
    seal: bool = True


class Access:
    def __init__(self, router: str, callers: dict[str, CallerEntry], services: dict[str, ServiceEntry]) -> None:
        self.services = services
        self._router, self._callers = router, callers

    def takes_unsealed(self, member: str) -> bool:
        entry = self.services[PROXY] if self._is_proxy(member) else self._entry(member)
        return bool(entry and not entry.seal)

    def identify(self, sender: str, *, sealed: bool, vouches_for: str) -> str:
        """Who is calling. Only the domain says who sent an unsealed request, so that must be allowed by name."""
        if vouches_for and self._is_proxy(sender):
            caller, must_seal, table = vouches_for, self.services[PROXY].seal, f"services.{PROXY}"
        elif sender != OPERATOR and (entry := self._entry(sender)):
            caller, must_seal, table = sender, entry.seal, f"callers.{sender}"
        else:
            raise Forbidden(
                f"{sender} may not call any service; its operator can list them in "
                f"[router.{self._router}.callers.{sender}]"
            )
        if must_seal and not sealed:
            raise Forbidden(f"{sender} must seal its requests, unless [router.{self._router}.{table}] has seal = false")
        return caller

    def check_reply(self, sender: str, topic: str) -> None:
        own = addresses.replies_of(sender)
        if topic != own and not ((entry := self._entry(sender)) and _fits_any(entry.reply_to, topic)):
            raise Forbidden(
                f"{sender} may not have responses sent to {topic}; use {own}, "
                f"or add it to reply_to in [router.{self._router}.callers.{sender}]"
            )

    def find(self, caller: str, service: str) -> ServiceEntry:
        """A caller learns nothing about the services that it may not call."""
        if not self._may_call(caller, service):
            raise Forbidden(
                f"{caller} may not call the service {service}; "
                f"its operator can add it to services in [router.{self._router}.callers.{caller}]"
            )
        if service not in self.services:
            known = [name for name in self.services if name != PROXY and self._may_call(caller, name)]
            raise NotFound(f"there is no service {service!r}; {suggest(service, known)}")
        return self.services[service]

    def proxy(self) -> ServiceEntry:
        if PROXY not in self.services:
            raise NotFound(f"the router {self._router} has no proxy; add a [proxy.NAME], or ask without a live time")
        return self.services[PROXY]

    def _is_proxy(self, member: str) -> bool:
        return PROXY in self.services and member in self.services[PROXY].providers

    def _may_call(self, caller: str, service: str) -> bool:
        if caller == OPERATOR:
            return True
        entry = self._entry(caller)
        return bool(entry and _fits_any(entry.services, service))

    def _entry(self, caller: str) -> CallerEntry | None:
        """The entry with its very name, or else the first whose pattern fits."""
        return self._callers.get(caller) or next(
            (entry for pattern, entry in self._callers.items() if matches(pattern, caller)), None
        )


def _fits_any(patterns: list[str], name: str) -> bool:
    return name in patterns or any(matches(pattern, name) for pattern in patterns)
