"""The table `[broker.NAME]`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, ByteSize, Field

from brokers.native.server.policy import Policy, TopicPolicy
from zspa.bus.names import check_name
from zspa.kinds.settings import Duration, EndpointText, KindSettings, Settings, Size
from zspa.kinds.site import Place

if TYPE_CHECKING:
    from zspa.kinds.actor import SiteActor
    from zspa.kinds.workbench import Workbench

_DEFAULT, _DEFAULT_TOPIC = Policy(), TopicPolicy()

TopicPattern = Annotated[str, AfterValidator(lambda text: check_name("topic", text, pattern=True))]


class TopicSettings(Settings):
    retention: Duration = _DEFAULT_TOPIC.retention_seconds
    max_size: Size = ByteSize(_DEFAULT_TOPIC.max_bytes)


class BrokerSettings(KindSettings):
    serves_domain = True
    transient_files = ("spare",)

    listen: EndpointText | None = None
    advertise: EndpointText | None = None
    max_body: Annotated[Size, Field(le=256 * 2**20)] = ByteSize(_DEFAULT.max_body_bytes)
    max_topics: Annotated[int, Field(ge=1, le=100_000)] = _DEFAULT.max_topics
    max_subscriptions: Annotated[int, Field(ge=1)] = _DEFAULT.max_subscriptions
    topics: dict[TopicPattern, TopicSettings] = Field(default_factory=dict)

    @classmethod
    def workbench(cls) -> "type[Workbench]":
        from brokers.native.workbench import BrokerWorkbench

        return BrokerWorkbench

    @classmethod
    def carry_over(cls, former: Path, restored: Path) -> list[str]:
        from brokers.native.server.restoring import carry_revocations

        names = carry_revocations(former, restored)
        kept = [f"What {restored.name} had revoked from {', '.join(names)} since then stays revoked."] if names else []
        others = "whoever else" if names else "whoever"
        return [*kept, f"Look through `zspa-node members list` first: {others} was revoked since then is back."]

    def listens(self) -> dict[str, str]:
        return {"listen": self.listen} if self.listen else {}

    def build(self, place: Place) -> "SiteActor":
        from brokers.native.server.actor import Broker

        topics = {pattern: TopicPolicy(topic.retention, int(topic.max_size)) for pattern, topic in self.topics.items()}
        policy = Policy(int(self.max_body), self.max_topics, self.max_subscriptions, topics)
        return Broker(place, policy, self.listen, self.advertise)
