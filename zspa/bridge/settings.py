"""The table `[bridge.NAME]`."""

from typing import TYPE_CHECKING, Annotated, NamedTuple

from pydantic import AfterValidator, Field

from zspa.bus.names import BACKPLANE, check_name
from zspa.kinds.mistakes import WrongSetting
from zspa.kinds.settings import KindSettings
from zspa.kinds.site import Need, Place, Site
from zspa.trust.settings import TrustingSettings

if TYPE_CHECKING:
    from zspa.kinds.actor import SiteActor
    from zspa.kinds.workbench import Workbench

DomainName = Annotated[str, AfterValidator(lambda text: check_name("domain", text))]
TopicName = Annotated[str, AfterValidator(lambda text: check_name("topic", text))]


class Way(NamedTuple):
    source: str
    target: str
    topic: str


class BridgeSettings(TrustingSettings):
    transient_files = ("senders/*",)

    source: DomainName = Field(alias="from")
    target: DomainName = Field(alias="to")
    topics: list[TopicName] = Field(default_factory=list)
    back: list[TopicName] = Field(default_factory=list)
    """Topics that go the other way. One that goes both ways is in both lists."""

    @classmethod
    def workbench(cls) -> "type[Workbench]":
        """The plain page, since it has no trust to show."""
        return KindSettings.workbench()

    def ways(self) -> list[Way]:
        there = [Way(self.source, self.target, topic) for topic in (BACKPLANE, *self.topics)]
        back = [Way(self.target, self.source, topic) for topic in (BACKPLANE, *self.back)]
        return list(dict.fromkeys(there + back))

    def needs(self) -> list[Need]:
        return [
            need
            for source, target, topic in self.ways()
            if topic != BACKPLANE
            for need in (Need("subscribe", topic, source), Need("publish", topic, target), Need("relay", topic, target))
        ]

    def check(self, site: Site, name: str) -> None:
        if self.trust:
            raise WrongSetting(("trust",), "a bridge opens nothing, so it trusts nobody; pair the agents at its ends")
        if self.source == self.target:
            raise WrongSetting(("to",), "it is the same domain as `from`; name another")
        if not self.needs():
            raise WrongSetting(("topics",), 'name the topics to carry, such as ["orders"]')

    def build(self, place: Place) -> "SiteActor":
        from zspa.bridge.actor import Bridge

        return Bridge(place, self)
