"""Tries everything that a file names, side by side."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import ExitStack
from errno import ENOSPC

from zspa.actors.background import in_background
from zspa.actors.tasks import all_of
from zspa.cli.diagnosis.check_file import FileCheck, Found, mistakes
from zspa.cli.diagnosis.check_purpose import idle_parts
from zspa.cli.diagnosis.disk import MAKE_ROOM, NEARLY_FULL, Room
from zspa.cli.diagnosis.examining import examined
from zspa.cli.diagnosis.health import answer_of, own_status, remembered_failures, seen_from_outside
from zspa.cli.file.configuration import Configuration
from zspa.cli.reaching.operator import Operator
from zspa.cli.reaching.operator_key import OperatorKey
from zspa.cli.reaching.presence import Presence
from zspa.errors import ConfigError, Error, TimedOut
from zspa.hub.client import HubClient
from zspa.kinds.actor import SiteActor
from zspa.kinds.examination import Examination, try_ports
from zspa.kinds.findings import Code, Finding
from zspa.kinds.site import Place, Site
from zspa.sqlite import require_sqlite

_STORE_SECONDS = 30
"""Added to the patience for the file, since its secret store has its own retries and costs."""
_SPELLING = "check the spelling at both ends, and that the other side has run"
_NO_SUCH_TAG = "zspa-node check"
_AS_ITS_USER = "run this as the user who runs the actors, or change the folder's owner"


class SiteCheck:
    def __init__(self, configuration: Configuration, actors: list[str], patience: float) -> None:
        self._configuration, self._actors, self._patience = configuration, actors, patience
        self._presences = {name: Presence(configuration.folder(name)) for name in configuration.kinds}
        self.found: list[Found] = []

    async def run(self) -> list[Found]:
        file = FileCheck(self._configuration)
        try:
            self.found += await asyncio.wait_for(
                in_background(lambda: list(file.findings())), self._patience + _STORE_SECONDS
            )
        except TimeoutError:
            self._add(None, Finding.of("secrets", TimedOut("the store does not answer")))
        has_state = self._try_state()
        has_sqlite = self._try_sqlite()
        if file.site is None:
            return self.found
        running = {name for name in file.site.residents if has_state and self._presences[name].host is not None}
        blocked = self._try_ports(file, running, has_state)
        work = [self._examine(file.site, name, name in running) for name in self._actors if name in file.site.residents]
        if file.is_right:
            work += [self._try_hub(url, token) for url, token in self._hubs()]
        # Actors that were opened with only a part of their file would withdraw their trust from the rest.
        if not (file.is_right and has_state and has_sqlite):
            self._add(None, Finding("note", "domains", "not tried, nor is trust", "run `check` again after the repair"))
            await all_of(work)
            return self.found
        try:
            async with Operator(self._configuration) as operator:
                asked = [name for name in self._actors if name in running or self._can_open(name, blocked)]
                answered = (await all_of([*(self._ask(operator, name) for name in asked), *work]))[: len(asked)]
                answering = [name for name, ok in zip(asked, answered, strict=True) if ok]
                await all_of(self._add_status(operator, name) for name in answering)
                self.found += await idle_parts(operator, self._actors, answering)
        except (Error, OSError) as error:
            for unstarted in work:
                unstarted.close()
            self._add(None, _about_state(error))
        return [each for each in self.found if not self._is_symptom(*each)]

    def _is_symptom(self, actor: str | None, finding: Finding) -> bool:
        """That an actor fails is no further fault where its cause has been found."""
        causes = (one for whose, one in self.found if whose == actor and one.is_fault and one.subject != "actor")
        return finding.subject == "actor" and any(cause.text in finding.text for cause in causes)

    def _add(self, actor: str | None, *findings: Finding) -> None:
        self.found += [(actor, finding) for finding in findings]

    def _try_state(self) -> bool:
        """Whether the state folder can be used."""
        state = self._configuration.state
        try:
            nearest = next(path for path in (state, *state.parents) if path.exists())
            room = Room.at(state)
        except OSError as error:
            self._add(None, Finding("no-right", "state", f"{state}: {error.strerror}", _AS_ITS_USER))
            return False
        if room.is_little:
            self._add(None, Finding("little-disk", f"disk with {room}", NEARLY_FULL, MAKE_ROOM))
        else:
            self._add(None, Finding("ok", "disk", str(room)))
        try:
            if not os.access(nearest, os.W_OK | os.X_OK):
                raise Error(f"this user may not write to {nearest}; {_AS_ITS_USER}")
            # Refuses root in another user's folder, before anything is made there.
            with OperatorKey(state):
                return True
        except Error as error:
            self._add(None, Finding.worded("no-right", "state", str(error), _AS_ITS_USER))
            return False

    def _try_sqlite(self) -> bool:
        try:
            self._add(None, Finding("ok", "SQLite", f"version {require_sqlite()}"))
        except Error as error:
            self._add(None, Finding.of("SQLite", error))
            return False
        return True

    def _try_ports(self, file: FileCheck, running: set[str], has_state: bool) -> set[str]:
        """Returns the actors that cannot listen."""
        configuration, blocked = self._configuration, set()
        # Without the state folder, nothing tells an actor's own port from one that is taken.
        with ExitStack() as held:
            for name in file.site.residents if file.site and has_state else ():
                own = try_ports({} if name in running else configuration.settings(name).listens(), held)
                if any(finding.is_fault for finding in own):
                    blocked.add(name)
                if file.is_right and self._presences[name].launcher is None:
                    page = configuration.fleet.workbench(name)
                    own += try_ports({"workbench.listen": page.listen} if page.enabled and page.listen else {}, held)
                self._add(name, *own)
            if file.is_right and has_state and (metrics := configuration.fleet.metrics()):
                is_served = any(presence.launcher is not None for presence in self._presences.values())
                self._add(None, *try_ports({} if is_served else {"metrics.listen": metrics.listen}, held))
        return blocked

    def _can_open(self, actor: str, blocked: set[str]) -> bool:
        """A stopped actor is opened together with the file's domains."""
        domains = self._configuration.domains
        if actor not in domains and (stuck := blocked.intersection(domains)):
            text = f"not tried while {', '.join(sorted(stuck))} cannot start"
            self._add(actor, Finding("note", "domains", text, "run `check` again after the repair"))
            return False
        return actor not in blocked

    async def _examine(self, site: Site, actor: str, running: bool) -> None:
        others = {name: self._configuration.settings(name) for name in site.residents if name != actor}
        examination = Examination(Place(site, actor, ""), running, others)
        self._add(actor, *await examined(self._configuration.settings(actor), examination, self._patience))

    async def _ask(self, operator: Operator, actor: str) -> bool:
        """Returns whether its status is worth asking for, which would wait again for what is out of reach."""
        try:
            findings = await answer_of(operator, actor, SiteActor.check)
        except Error as error:
            if trouble := self._presences[actor].trouble:
                findings = [Finding("failing", "actor", trouble, "see the log of `zspa-node run`")]
            else:
                findings = [Finding.of("actor", error)]
        self._add(actor, *findings)
        return all(finding.code in ("ok", "note", "not-trusted") for finding in findings)

    async def _add_status(self, operator: Operator, actor: str) -> None:
        """What only shows at work, unless something that was tried explains it."""
        try:
            own = await own_status(operator, actor)
        except ConfigError as error:
            self._add(actor, *mistakes(self._configuration.file, error))
            return
        status = seen_from_outside(self._configuration, actor, own)
        faults = [finding for whose, finding in self.found if whose in (actor, None) and finding.is_fault]
        is_explained = any(finding.code not in ("not-trusted", "little-disk") for finding in faults)
        said: dict[Code, list[str]] = {
            "failing": [] if is_explained else status.problems,
            "needs-a-person": status.attention,
        }
        for code, texts in said.items():
            for text in texts:
                if not any(fault.text in text for fault in faults):
                    self._add(actor, Finding.worded(code, "status", text, f"see `zspa-node status {actor}`"))
        self._add(actor, *(Finding("note", "status", text, _SPELLING) for text in status.remarks))
        # The cause may have been repaired since, which only a run can show.
        for text in [] if is_explained else remembered_failures(self._configuration, actor, own):
            self._add(actor, Finding("note", "status", text, "once that is put right, `zspa-node run --once` tells"))
        if not status.problems:
            self._add(actor, Finding("ok", "actor", "runs" if status.running else "is stopped, and its state opens"))

    def _hubs(self) -> Iterator[tuple[str, str | None]]:
        """Those of other files. One of this file is an actor like the rest."""
        registrations = self._configuration.fleet.registrations(self._actors)
        hubs = {(each.hub_url or "", each.token): None for each in registrations}
        return (hub for hub in hubs if not hub[0].startswith("zspa+local"))

    async def _try_hub(self, url: str, token: str | None) -> None:
        try:
            await HubClient(url, token, timeout=self._patience / 2).catalogue(_NO_SUCH_TAG)
        except Error as error:
            finding = Finding.of("hub", error)
            if finding.code == "not-admitted":
                finding = Finding(finding.code, "hub", finding.text, "give the hub's token as `registration.token`")
            elif "CERTIFICATE_VERIFY_FAILED" in finding.text:
                finding = Finding("wrong-key", "hub", finding.text, "check the URL, and the hub's certificate")
            self._add(None, finding)
        else:
            self._add(None, Finding("ok", "hub", f"{url} answers, and lets us in"))


def _about_state(error: Error | OSError) -> Finding:
    if isinstance(error, Error):
        return Finding.of("state", error)
    return Finding("failing", "state", str(error), MAKE_ROOM if error.errno == ENOSPC else "check the disk")
