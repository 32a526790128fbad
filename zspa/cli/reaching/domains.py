"""The domains that a file's commands can look into: its own as their operator, and others through their members."""

from collections.abc import AsyncIterator, Sequence

import click
import msgspec

from zspa.actors.tasks import all_of
from zspa.bus.domain import Domain
from zspa.bus.names import check_name
from zspa.bus.reports import DeadLetter, SubscriptionReport
from zspa.cli.reaching.delegate import Delegate
from zspa.cli.reaching.operator import Operator, Reached
from zspa.cli.terminal import one_line, say
from zspa.errors import ConfigError, Error, Invalid
from zspa.kinds.mistakes import suggest

domain_option = click.option("--domain", metavar="NAME", help="Which domain, where there are several.")


def split_topic(topic: str, domain: str | None) -> tuple[str | None, str]:
    """The domain and topic that `DOMAIN/TOPIC`, or a topic and the option --domain, name."""
    prefix, slash, name = topic.rpartition("/")
    if slash and domain not in (None, prefix):
        raise Invalid(f"{topic!r} is not in the domain {domain!r}; name the domain once")
    return prefix if slash else domain, check_name("topic", name)


class Membership:
    """A remote domain, with as much of `Domain` as commands need, through an actor that is its member."""

    def __init__(self, member: Reached, name: str) -> None:
        self.member = member
        self._name = name

    async def subscriptions(self, topic: str | None = None) -> list[SubscriptionReport]:
        return await self.member.ask(Delegate.subscriptions, self._name, topic)

    async def delete_subscription(self, topic: str, name: str) -> None:
        await self.member.ask(Delegate.delete_subscription, self._name, topic, name)

    async def dead_letters(self, topic: str, subscription: str, ids: list[str] | None) -> AsyncIterator[DeadLetter]:
        stream = await self.member.ask(Delegate.list_dead_letters, self._name, topic, subscription, ids)
        while page := await self.member.ask(Delegate.next_dead_letters, stream):
            for letter in page:
                yield letter

    async def replay(self, topic: str, subscription: str, ids: list[str] | None) -> int:
        return await self.member.ask(Delegate.replay, self._name, topic, subscription, ids)

    async def purge(self, topic: str, subscription: str, ids: list[str] | None) -> int:
        return await self.member.ask(Delegate.purge, self._name, topic, subscription, ids)


class Found(msgspec.Struct, frozen=True):
    """A subscription, and the way to it."""

    domain_name: str
    domain: Domain | Membership
    report: SubscriptionReport
    owner: str | None
    """The actor of the file whose subscription it is."""


class Survey:
    """Finds subscriptions. It says which actors or domains it had to leave out, and is then not `complete`."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._configuration = operator.configuration
        self.complete = True

    async def subscriptions(self, domain: str | None, topic: str | None, name: str | None = None) -> list[Found]:
        if topic is not None:
            domain, topic = split_topic(topic, domain)
        domains = await self._domains(domain)
        found: dict[tuple[str, str, str], Found] = {}
        for of_one in await all_of(self._look_into(*pair, topic) for pair in domains):
            found |= {(one.domain_name, one.report.topic, one.report.name): one for one in of_one}
        return [found[key] for key in sorted(found) if name in (None, key[2])]

    async def _domains(self, wanted: str | None) -> Sequence[tuple[str, Domain | Membership]]:
        own = self._configuration.domains
        if wanted in own:
            return [(wanted, await self._operator.domain(wanted))]
        domains: list[tuple[str, Domain | Membership]] = [(name, await self._operator.domain(name)) for name in own]
        for joined in await all_of(self._joined_by(actor) for actor in self._configuration.kinds if actor not in own):
            domains += joined
        if wanted is not None and wanted not in (names := [name for name, _ in domains]):
            raise Invalid(f"no actor of the file is in a domain {wanted!r}; {suggest(wanted, names)}")
        return [(name, domain) for name, domain in domains if wanted in (None, name)]

    async def _joined_by(self, actor: str) -> list[tuple[str, Membership]]:
        try:
            member = await self._operator.reach(actor)
            names = await member.ask(Delegate.domains)
        except Error as error:
            self._leave_out(f"the domains that {actor} has joined", error)
            return []
        return [(name, Membership(member, name)) for name in names if name not in self._configuration.domains]

    async def _look_into(self, name: str, domain: Domain | Membership, topic: str | None) -> list[Found]:
        try:
            reports = await domain.subscriptions(topic)
        except Error as error:
            self._leave_out(f"the domain {name}", error)
            return []
        if isinstance(domain, Membership):
            return [Found(name, domain, report, domain.member.name) for report in reports]
        actors = self._configuration.kinds
        # A group, "@NAME", is named after its first actor.
        owners = [report.owner.removeprefix("@") for report in reports]
        return [
            Found(name, domain, report, owner if owner in actors else None)
            for report, owner in zip(reports, owners, strict=True)
        ]

    def _leave_out(self, what: str, error: Error) -> None:
        if isinstance(error, ConfigError):
            raise error
        self.complete = False
        say(one_line(f"error: left out {what}: {error}"))
