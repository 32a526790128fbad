"""Whom we trust with what, and the keys that follow from it. No I/O: `KeyringStore` saves what `unsaved` names."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from zspa.errors import Forbidden, Full, InUse, Invalid, NotFound, TooLarge
from zspa.identity.keys import KEY_BYTES, Identity, PublicIdentity
from zspa.trust.records import KEY_ID_BYTES, Heard, Key, Note, Own, Partner, Peer, Record, covers, shared_topics

DEFAULT_ROTATION_SECONDS = 30 * 24 * 3600
REPLACED_GRACE_SECONDS = 24 * 3600
"""For how long a replaced box is believed once a person has vouched for it."""
MAX_NOTE_BYTES = 256 * 1024
MAX_OUTBOX_BYTES = 512 * 1024
"""All of it travels in one letter, and NATS takes 1 MB unless told otherwise."""
MAX_NOTES = 32
MAX_BONDS = 16
MAX_TOPICS = 1000
_ID = re.compile(r"[a-z2-7]{32}")


class Keyring:
    def __init__(self, identity: Identity, name: str, records: Iterable[Record] = ()) -> None:
        self.identity = identity
        self.fingerprint = identity.public.fingerprint
        self.name = name
        self.own = Own()
        self.peers: dict[bytes, Peer] = {}
        self.heard: dict[bytes, Heard] = {}
        self.unsaved: dict[bytes, Record | None] = {}
        """By storage name. None is a deletion."""
        self.version = 0
        """Grows whenever what can be opened may have changed."""
        for record in records:
            if isinstance(record, Own):
                self.own = record
            elif isinstance(record, Peer):
                self.peers[record.identity.fingerprint] = record
            else:
                self.heard[record.fingerprint] = record

    def changed(self, peer: Peer | None = None) -> None:
        """Mark our own record, and the peer's, for saving."""
        self.unsaved[b"own"] = self.own
        if peer:
            self.unsaved[b"peer" + peer.identity.fingerprint] = peer

    def next_serial(self, now: float, above: int = 0) -> int:
        self.own.serial = _after(max(self.own.serial, above), now)
        self.changed()
        return self.own.serial

    def revise(self, peer: Peer, now: float) -> None:
        """Our terms for `peer` have changed, and must reach it."""
        peer.serial = _after(peer.serial, now)
        self.changed(peer)

    def named(self, name: str) -> Peer | None:
        """Who holds the name now. A revoked peer keeps it until it is replaced."""
        return next((peer for peer in self.peers.values() if peer.name == name and not peer.replaced), None)

    def find(self, name_or_id: str) -> Peer:
        by_id = (peer for peer in self.peers.values() if peer.identity.id == name_or_id)
        if peer := self.named(name_or_id) or next(by_id, None):
            return peer
        known = ", ".join(sorted({peer.name for peer in self.peers.values()})) or "none"
        raise NotFound(f"{self.name} has no peer {name_or_id!r} (its peers: {known}); pair with a trust code first")

    def key_for(self, topic: str, now: float, max_age: float) -> Key:
        """The key to seal with. A clock that jumps either way ages it."""
        key = self.own.keys.get(self.own.current.get(topic, b""))
        return key if key and abs(now - key.made) < max_age else self._renew([topic], now)[0]

    def rotate(self, now: float) -> list[str]:
        """Replace every key in use, and return their topics."""
        return [key.topic for key in self._renew(sorted(self.own.current), now)]

    def admit(self, identity: PublicIdentity, name: str, bond: bytes, now: float, *, replaces: bool) -> Peer:
        """Bind `name` to `identity`, as yet with no new topics. Raises `InUse` if the name is another's."""
        peer = self.peers.get(identity.fingerprint) or Peer(identity, name)
        holder = self.named(name)
        if name == self.name or (holder and holder is not peer and not replaces):
            raise InUse(f"{self.name} already knows another {name}; if this one replaces it, use --replaces {name}")
        if _ID.fullmatch(name):
            raise InUse(f"the name {name} could pass for another agent's id; invite it under another name")
        if peer.is_current and peer.name != name:
            # Its topics were granted to the old name.
            self.revoke(peer, [], now)
        if not peer.is_current:
            peer.granted, peer.configured, peer.bonds = [], [], []
        peer.name, peer.revoked, peer.replaced, peer.grace_from, peer.unconfirmed = name, False, False, None, False
        peer.bonds = [*(other for other in peer.bonds if other != bond), bond][-MAX_BONDS:]
        if holder and holder is not peer:
            holder.replaced = True
            self._withdraw_from(holder, now)
        self.peers[identity.fingerprint] = peer
        return peer

    def grant(self, peer: Peer, topics: list[str], now: float) -> None:
        """Trust it on further topics, and confirm it after a restore."""
        if not peer.is_current:
            raise Forbidden(f"{peer.name} was revoked or replaced; pair with it again by a new trust code")
        if len({*peer.topics, *topics}) > MAX_TOPICS:
            raise TooLarge(f"a peer can be trusted on {MAX_TOPICS} topics at most; use patterns with '*'")
        peer.granted = sorted({*peer.granted, *topics})
        peer.unconfirmed = False
        self._end_dismissal(peer)
        self.version += 1
        self.revise(peer, now)

    def begin_grace(self, peer: Peer, now: float) -> None:
        """Believe a replaced box for a while, so that its last messages can land. It gets no key."""
        if peer.revoked:
            raise Forbidden(f"that box of {peer.name} was revoked, so nothing from it can be believed")
        peer.grace_from = now
        self.version += 1
        self.changed(peer)

    def end_grace(self, now: float) -> None:
        for peer in self.peers.values():
            if peer.grace_from is not None and abs(now - peer.grace_from) > REPLACED_GRACE_SECONDS:
                peer.grace_from = None
                self.version += 1
                self.changed(peer)

    def dismiss(self, sender: str) -> None:
        """Wait no longer for the keys of a member's messages, until a peer that it sends for is paired or granted."""
        self.own.dismissed = sorted({*self.own.dismissed, sender})
        self.version += 1
        self.changed()

    def configure(self, partners: list[Partner], bond: bytes, now: float) -> None:
        """Trust just these actors of our own file, on these topics. A person's revocation still stands."""
        for identity, name, topics in partners:
            peer, holder = self.peers.get(identity.fingerprint), self.named(name)
            if not peer or (not peer.revoked and (peer.replaced or bond not in peer.bonds or peer.name != name)):
                # The file may replace an actor of its own, but never a peer that a person paired.
                with suppress(InUse):
                    peer = self.admit(identity, name, bond, now, replaces=bool(holder and bond in holder.bonds))
                    peer.agreed = peer.agreed or topics
                    self.revise(peer, now)
        wanted = {partner.identity.fingerprint: partner.topics for partner in partners}
        for fingerprint, peer in self.peers.items():
            topics = wanted.get(fingerprint, [])
            if peer.is_current and peer.configured != topics:
                narrowed = not set(peer.configured) <= set(topics)
                if not set(topics) <= set(peer.configured):
                    self._end_dismissal(peer)
                peer.configured = topics
                self.version += 1
                self.revise(peer, now)
                if narrowed:
                    self._withdraw_from(peer, now)

    def revoke(self, peer: Peer, topics: list[str], now: float) -> None:
        """Take these topics away or, with none, all trust, also from the boxes that had its name before."""
        for topic in topics:
            _check_revocable(peer, topic, topics)
        for box in self.peers.values():
            if box is peer or (box.name == peer.name and box.replaced):
                box.granted = [topic for topic in box.granted if not covers(topics, topic)]
                box.revoked = box.revoked or not topics
                self.changed(box)
        self._withdraw_from(peer, now)

    def forget(self, peer: Peer, now: float) -> None:
        """Undo a pairing that the other side refused. A replacement stays as revoked, or nobody would hold the name."""
        peer.revoked = True
        self._withdraw_from(peer, now)
        if not any(box.name == peer.name and box.replaced for box in self.peers.values()):
            del self.peers[peer.identity.fingerprint]
            self.unsaved[b"peer" + peer.identity.fingerprint] = None

    def witness(self, revocation: int, now: float) -> None:
        """Take proof that we once revoked somebody, and notice if we have forgotten it."""
        if revocation not in self.own.revocations:
            self.own.revocations.append(revocation)
            self.next_serial(now, revocation)
            self.restored(now)

    def restored(self, now: float, *, doubt_partners: bool = True) -> None:
        """This keyring is an old copy: any peer may since have been revoked, and any code used.

        Without proof of a forgotten revocation, the file can still vouch for our partners in it.
        """
        self.own.offers = []
        self.own.acceptances = []
        for peer in self.peers.values():
            peer.revoked = not peer.is_current
            peer.unconfirmed = peer.is_current and (doubt_partners or peer.unconfirmed or not peer.configured)
            self.changed(peer)
        self.version += 1
        self.changed()
        self.rotate(now)

    def post(self, peer: Peer, topic: str, kind: str, body: bytes, now: float) -> None:
        if not (peer.is_current and peer.is_believed_on(topic)):
            raise Forbidden(f"{peer.name} is not trusted on {topic}; use `zspa-node trust grant`")
        try:
            # Stored unchecked, a wrong type would leave the keyring, and each letter to the peer, unreadable.
            msgspec.msgpack.decode(msgspec.msgpack.encode(Note(self.name, topic, kind, body, 0)), type=Note)
        except (TypeError, msgspec.ValidationError) as error:
            raise Invalid(f"the note cannot be sent: {error}") from None
        others = [note for note in peer.outbox if (note.topic, note.kind) != (topic, kind)]
        if len(body) > MAX_NOTE_BYTES:
            raise TooLarge(f"a note of {len(body)} bytes is larger than the limit of {MAX_NOTE_BYTES}")
        if len(others) >= MAX_NOTES or len(body) + sum(len(note.body) for note in others) > MAX_OUTBOX_BYTES:
            raise Full(f"too many notes are waiting for {peer.name}; there will be room when it has been online")
        self.revise(peer, now)
        peer.outbox = [*others, Note(self.name, topic, kind, body, peer.serial)]

    def _end_dismissal(self, peer: Peer) -> None:
        """Behind a bridge, a peer's messages come from the member that brought its announcement."""
        heard = self.heard.get(peer.identity.fingerprint)
        senders = (peer.name, heard.sender) if heard else (peer.name,)
        self.own.dismissed = [sender for sender in self.own.dismissed if sender not in senders]

    def _withdraw_from(self, peer: Peer, now: float) -> None:
        """Every loss of trust comes through here, so that nothing further is sealed under a key that `peer` has."""
        peer.withdrawn = self.next_serial(now)
        self.own.revocations.append(peer.withdrawn)
        for acceptance in self.own.acceptances:
            if acceptance.state in ("seeking", "answered") and peer.identity.fingerprint.startswith(acceptance.prefix):
                acceptance.state, acceptance.problem = "refused", f"trust in {peer.name} was revoked in the meantime"
        self.version += 1
        self.rotate(now)
        for other in self.peers.values():
            if other.is_current or other is peer:
                self.revise(other, now)

    def _renew(self, topics: list[str], now: float) -> list[Key]:
        keys = [Key(os.urandom(KEY_ID_BYTES), topic, os.urandom(KEY_BYTES), now) for topic in topics]
        for key in keys:
            self.own.keys[key.id] = key
            self.own.current[key.topic] = key.id
        self.changed()
        for peer in self.peers.values():
            if any(map(peer.may_read, topics)):
                self.revise(peer, now)
        return keys


def _check_revocable(peer: Peer, topic: str, revoked: list[str]) -> None:
    """Refuse what would leave the peer trusted on `topic`, or change nothing."""
    if shared_topics(peer.configured, [topic]):
        raise Invalid(f"the configuration file trusts {peer.name} on {topic}; change the file")
    if wider := next((each for each in peer.granted if covers([each], topic) and not covers(revoked, each)), None):
        raise Invalid(
            f"{peer.name} is trusted on {wider!r}, which includes {topic}; "
            f"revoke {wider!r}, then grant the topics that it is to keep"
        )
    if not any(covers([topic], each) for each in peer.granted):
        raise NotFound(f"{peer.name} has no grant for {topic!r}; it has: {', '.join(peer.topics) or 'none'}")


def _after(serial: int, now: float) -> int:
    """Serials follow the clock where they can, so that they go on rising after a restore."""
    return max(serial + 1, int(now * 1000))
