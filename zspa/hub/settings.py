"""The tables `[hub.NAME]`, `[registration]` and `[parallel]`."""

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from zspa.actors.transport.address import Endpoint
from zspa.hub.records import DEFAULT_HEARTBEAT_SECONDS, MAX_HEARTBEAT_SECONDS
from zspa.hub.registry import DEFAULT_MAX_AGENTS, parse_prefixes
from zspa.kinds.mistakes import WrongSetting
from zspa.kinds.settings import Duration, EndpointText, KindSettings, Settings
from zspa.kinds.site import Place
from zspa.web.listening import is_loopback, parse_listen
from zspa.web.settings import Listen, Token, WebUrl

if TYPE_CHECKING:
    from zspa.kinds.actor import SiteActor

Text = Annotated[str, Field(min_length=1, max_length=256)]
Url = Annotated[str, Field(min_length=1, max_length=2048)]


def _check_prefixes(prefixes: str | list[str]) -> str | list[str]:
    parse_prefixes(prefixes)
    return prefixes


def _by_name(services: object) -> object:
    """Also takes the form that the HTTP call has: `[{name = "...", url = "..."}]`."""
    if isinstance(services, list) and all(isinstance(each, dict) and {*each} == {"name", "url"} for each in services):
        return {str(each["name"]): each["url"] for each in services}
    return services


class HubSettings(KindSettings):
    listen: Listen = "127.0.0.1:7480"
    zeromq_listen: EndpointText | None = None
    token: Token | None = None
    trusted_agent_prefixes: Annotated[str | list[str], AfterValidator(_check_prefixes)] = ""
    max_agents: Annotated[int, Field(ge=1)] = DEFAULT_MAX_AGENTS

    @model_validator(mode="after")
    def _keep_strangers_out(self) -> Self:
        # HTTP checks each request's address. ZeroMQ's gate goes by keys alone.
        if self.zeromq_listen and not self.token and not is_loopback(Endpoint.parse(self.zeromq_listen).host):
            raise WrongSetting(("zeromq_listen",), "a hub without a token serves this machine only; give it a token")
        return self

    @property
    def serves_other_machines(self) -> bool:
        return not is_loopback(parse_listen(self.listen).host)

    def listens(self) -> dict[str, str]:
        return {"listen": self.listen} | ({"zeromq_listen": self.zeromq_listen} if self.zeromq_listen else {})

    def build(self, place: Place) -> "SiteActor":
        from zspa.hub.actor import Hub

        return Hub(place, self)


class RegistrationSettings(Settings):
    enabled: bool = True
    hub_url: str | None = None
    """A URL, or the name of a hub of the same file. Default: the file's only hub."""
    token: Token | None = None
    service_name: Text | None = None
    instance_id: Text | None = None
    version: Text | None = None
    owner: Text | None = None
    callback_url: Annotated[WebUrl, Field(max_length=2048)] | None = None
    heartbeat_seconds: Annotated[Duration, Field(le=MAX_HEARTBEAT_SECONDS)] = DEFAULT_HEARTBEAT_SECONDS
    tags: Annotated[list[Text], Field(max_length=90)] = Field(default_factory=list)
    services: Annotated[dict[Text, Url], Field(max_length=190), BeforeValidator(_by_name)] = Field(default_factory=dict)


class ParallelSettings(Settings):
    tokens: dict[WebUrl, Token] = Field(default_factory=dict)
    """By the executor's URL. A name would not do, since anybody who can register can take one."""
