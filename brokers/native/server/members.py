"""Who belongs to the domain, and what each may do."""

from collections.abc import Iterator
from typing import Literal, get_args

import msgspec

from brokers.native.server.clock import Clock
from brokers.native.server.store import Store
from zspa.bus.administration import Rights
from zspa.bus.names import BACKPLANE, OPERATOR, check_name
from zspa.bus.patterns import matches
from zspa.errors import ConfigError, Forbidden, InUse, Invalid, NotAdmitted, NotFound, TooLarge
from zspa.identity.keys import parse_public_key, to_base32

Right = Literal["publish", "subscribe", "manage", "relay"]
RIGHTS: tuple[Right, ...] = get_args(Right)
_MAX_PATTERNS = 1000


class Member(msgspec.Struct):
    name: str
    key: str
    rights: Rights
    group: str | None = None
    invited_until: float | None = None
    """Set while `key` is only that of an invitation."""
    id: int = 0
    """Of its record. Those whom the configuration admits have none."""

    @property
    def owner(self) -> str:
        """To whom its subscriptions belong."""
        return f"@{self.group}" if self.group else self.name

    def may(self, right: Right, topic: str) -> bool:
        if topic == BACKPLANE and right in ("publish", "subscribe"):
            return True
        return any(matches(pattern, topic) for pattern in getattr(self.rights, right))

    def require(self, right: Right, topic: str) -> None:
        if not self.may(right, topic):
            raise Forbidden(
                f"{self.name} may not {right} on the topic {topic}; "
                f"its operator can run `zspa-node members grant {self.name} --{right} {topic}`"
            )

    def require_reader(self, topic: str) -> None:
        if not self.may("manage", topic):
            self.require("subscribe", topic)

    def require_administrator(self) -> None:
        if "*" not in self.rights.manage:
            raise Forbidden(f"{self.name} may not manage members; that needs the right to manage '*'")


class Revocation(msgspec.Struct, frozen=True):
    """Stored so that it outlasts the restore of an earlier backup."""

    key: str
    rights: Rights | None
    """None stands for the membership."""
    made: float

    def keep(self, store: Store) -> None:
        last = store.value("SELECT max(id) FROM records WHERE kind = 'revocation'")
        store.save("revocation", (last or 0) + 1, self)


def operator(key: str) -> Member:
    return Member(OPERATOR, key, Rights(("*",), ("*",), ("*",), ("*",)))


class Members:
    def __init__(self, store: Store, clock: Clock, configured: list[Member]) -> None:
        self._store, self._clock = store, clock
        self._by_name: dict[str, Member] = {}
        self._by_key: dict[str, Member] = {}
        for member in [*store.load("member", Member).values(), *configured]:
            if member.name in self._by_name:
                raise ConfigError(f"the broker already has a member {member.name}; give the actor another name")
            self._by_name[member.name] = self._by_key[member.key] = member

    def __iter__(self) -> Iterator[Member]:
        return (member for member in self._by_name.values() if member.name != OPERATOR and self.with_key(member.key))

    def with_key(self, key: str) -> Member | None:
        member = self._by_key.get(key)
        expired = member and member.invited_until is not None and member.invited_until <= self._clock.now
        return None if expired else member

    def reserving(self, subscription: str) -> Member | None:
        """The member for whom this name is kept, `NAME` or `NAME.anything`, so that nobody can take it first."""
        while subscription and subscription not in self._by_name:
            subscription = subscription.rpartition(".")[0]
        return self._by_name.get(subscription)

    def invite(self, name: str, key: str, rights: Rights, group: str | None, seconds: float, replace: bool) -> Member:
        check_name("member", name)
        if group is not None:
            check_name("group", group)
        former = self._invited(name) if replace or name in self._by_name else None
        if former and self.with_key(former.key) and not replace:
            standing = "is already a member" if former.invited_until is None else "already has an open invitation"
            advice = "choose another name, or add --replace if the invitation is lost or the machine is gone"
            raise InUse(f"{name} {standing}; {advice}")
        if former and replace:
            rights, group = _joined(former.rights, rights), group or former.group
        record_id = former.id if former else max((member.id for member in self._by_name.values()), default=0) + 1
        member = Member(name, key, _joined(Rights(), rights), group, self._clock.now + seconds, record_id)
        if former:
            self.remove(name)
        self._keep(member)
        return member

    def redeem(self, member: Member, public_key: str) -> None:
        key = to_base32(parse_public_key(public_key))
        if self.with_key(member.key) is not member:
            raise NotAdmitted("the invitation has expired; ask for a new one")
        if key in self._by_key:
            raise InUse(f"that node is already the member {self._by_key[key].name}")
        del self._by_key[member.key]
        member.key, member.invited_until = key, None
        self._keep(member)

    def end_invitations(self) -> None:
        """A store from a backup cannot know which have been used since."""
        for member in list(self):
            if member.invited_until is not None:
                member.invited_until = self._clock.now
                self._keep(member)

    def grant(self, name: str, rights: Rights) -> None:
        member = self._invited(name)
        member.rights = _joined(member.rights, rights)
        self._keep(member)

    def restrict(self, name: str, rights: Rights) -> Member:
        member = self._invited(name)
        restricted = msgspec.structs.replace(member, rights=without(member.rights, rights))
        for right in RIGHTS:
            for pattern in getattr(rights, right):
                if pattern not in getattr(member.rights, right) or restricted.may(right, pattern):
                    has = ", ".join(getattr(member.rights, right)) or "nothing"
                    raise Invalid(f"{name} may {right} on {has}; revoke all of those that cover {pattern}")
        member.rights = restricted.rights
        self._keep(member)
        Revocation(member.key, rights, self._clock.now).keep(self._store)
        return member

    def remove(self, name: str) -> Member:
        member = self._invited(name)
        del self._by_name[name], self._by_key[member.key]
        self._store.forget("member", member.id)
        if member.invited_until is None:
            Revocation(member.key, None, self._clock.now).keep(self._store)
        return member

    def _invited(self, name: str) -> Member:
        if name not in self._by_name:
            raise NotFound(f"the broker has no member {name!r}")
        if not self._by_name[name].id:
            raise InUse(f"{name} is admitted by the broker's configuration file, which alone decides its rights")
        return self._by_name[name]

    def _keep(self, member: Member) -> None:
        self._by_name[member.name] = self._by_key[member.key] = member
        self._store.save("member", member.id, member)


def without(rights: Rights, taken: Rights) -> Rights:
    return Rights(*(tuple(sorted({*getattr(rights, right)} - {*getattr(taken, right)})) for right in RIGHTS))


def _joined(first: Rights, second: Rights) -> Rights:
    patterns = {right: sorted({*getattr(first, right), *getattr(second, right)}) for right in RIGHTS}
    if sum(map(len, patterns.values())) > _MAX_PATTERNS:
        raise TooLarge(f"a member may have {_MAX_PATTERNS} rights; use patterns with '*'")
    return Rights(*(tuple(check_name("topic", each, pattern=True) for each in patterns[right]) for right in RIGHTS))
