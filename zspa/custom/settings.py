"""The table `[actor.NAME]`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from zspa.actors.restarts import Restart
from zspa.bus.names import check_name
from zspa.bus.patterns import matches
from zspa.identity.keys import parse_public_key
from zspa.kinds.classes import is_class_name
from zspa.kinds.findings import Finding
from zspa.kinds.mistakes import WrongSetting
from zspa.kinds.settings import Duration, EndpointText, Settings
from zspa.kinds.site import Need, Place, Resident, Site
from zspa.services.addresses import REQUESTS, replies_of
from zspa.services.settings import Neighbours, RoutedSettings
from zspa.trust.settings import TrustingSettings, split_topic

if TYPE_CHECKING:
    from zspa.kinds.actor import SiteActor
    from zspa.kinds.examination import Examination


def _check_topic(text: str) -> str:
    domain, topic = split_topic(text)
    check_name("topic", topic, pattern=True)
    if domain:
        check_name("domain", domain)
    return text


def _check_key(text: str) -> str:
    parse_public_key(text)
    return text


def _table_for_flag(value: object) -> object:
    if isinstance(value, bool):
        return {} if value else None
    if not isinstance(value, dict):
        raise ValueError('must be true, or a table such as { limit = 5, within = "1m" }')
    return value


Topic = Annotated[str, AfterValidator(_check_topic)]


class RestartSettings(Settings):
    limit: Annotated[int, Field(ge=0, le=1_000_000)] | None = Restart.limit
    within: Duration = Restart.within
    delay: Duration = Restart.delay
    max_delay: Duration = Restart.max_delay

    def policy(self) -> Restart:
        return Restart(**self.model_dump())


class ActorSettings(RoutedSettings):
    transient_files = ("own/lock", "own/keyrings/*/lock", "own/contact.json")

    class_: str = Field(alias="class")
    settings: dict[str, Any] = Field(default_factory=dict, repr=False)
    """The keyword arguments of the class."""
    restart: Annotated[RestartSettings | None, BeforeValidator(_table_for_flag)] = None
    timeout: Duration = 300.0
    """How long one message may take before the process counts as hung."""
    publish: list[Topic] = Field(default_factory=list)
    subscribe: list[Topic] = Field(default_factory=list)
    listen: EndpointText = "tcp://127.0.0.1:0"
    advertise: EndpointText | None = None
    allow: list[Annotated[str, AfterValidator(_check_key)]] = Field(default_factory=list)
    """The public keys of nodes outside the file that may call it."""

    @model_validator(mode="after")
    def _check_class(self) -> Self:
        if not is_class_name(self.class_):
            raise WrongSetting(("class",), 'write "module:Class" for the class Class in the file module.py')
        return self

    def needs(self) -> list[Need]:
        return [
            Need(right, topic, domain or self.domain)
            for right in ("publish", "subscribe")
            for domain, topic in map(split_topic, getattr(self, right))
        ]

    def resident(self, kind: str, name: str, neighbours: Neighbours) -> Resident:
        listed = (pattern for router in self._routers(neighbours).values() for pattern in router.callers)
        if not (self.router or any(matches(pattern, name) for pattern in listed)):
            return Resident(kind, False, self.needs(), self.trust)
        needs = [*self.needs(), *self._needs([REQUESTS], [replies_of(name)])]
        return Resident(kind, False, needs, self._partners(neighbours))

    def check(self, site: Site, name: str) -> None:
        # Only one that uses a domain without naming it has to choose among several.
        if any(need.domain is None for need in site.residents[name].needs):
            super().check(site, name)
        else:
            TrustingSettings.check(self, site, name)

    def written_folders(self, base: Path) -> list[Path]:
        return [base]

    def listens(self) -> dict[str, str]:
        return {"listen": self.listen}

    def examine(self, examination: "Examination") -> Iterator[Finding]:
        from zspa.custom.making import maker_of

        maker_of(examination.place, self.class_, self.settings)
        yield Finding("ok", f"class {self.class_}", "it loads, and takes these settings")

    def build(self, place: Place) -> "SiteActor":
        from zspa.custom.keeper import Keeper

        return Keeper(place, self)
