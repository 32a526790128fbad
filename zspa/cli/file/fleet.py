"""The tables of a file that hold whatever an actor's kind: registration, workbench, parallel, run and metrics."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel

from zspa.cli.file.references import fill_in
from zspa.cli.file.run_settings import MetricsSettings, RunSettings
from zspa.errors import Invalid
from zspa.hub.environment import KIND
from zspa.hub.settings import HubSettings, ParallelSettings, RegistrationSettings
from zspa.kinds.mistakes import Key, WrongSetting, suggest, wrong_setting
from zspa.kinds.site import local_url
from zspa.kinds.validation import validate
from zspa.web.settings import WorkbenchSettings

if TYPE_CHECKING:
    from zspa.cli.file.configuration import Configuration

Model = TypeVar("Model", bound=BaseModel)


class Fleet:
    def __init__(self, configuration: "Configuration") -> None:
        self._configuration = configuration
        self.hubs = [name for name, kind in configuration.kinds.items() if kind == KIND]

    def check(self) -> None:
        configuration = self._configuration
        self.parallel()
        self.run()
        self.metrics()
        self.registrations(configuration.kinds)
        hub_tokens = {self.hub(name).token for name in self.hubs}
        hub_tokens |= {found.token for name in configuration.kinds if (found := self.registration(name))}
        for name, kind in configuration.kinds.items():
            own = None if name in self.hubs else getattr(configuration.settings(name), "token", None)
            for key, token in (("token",), own), (("workbench", "token"), self.workbench(name).token):
                if isinstance(token, str) and token in hub_tokens:
                    text = "is the hub's token, which every registered program knows; choose another"
                    raise wrong_setting(configuration.file, (kind, name, *key), text)

    def hub(self, name: str) -> HubSettings:
        settings = self._configuration.settings(name)
        assert isinstance(settings, HubSettings)
        return settings

    def parallel(self) -> ParallelSettings:
        return self._table(ParallelSettings, ("parallel",)) or ParallelSettings()

    def run(self) -> RunSettings:
        return self._table(RunSettings, ("run",)) or RunSettings()

    def metrics(self) -> MetricsSettings | None:
        return self._table(MetricsSettings, ("metrics",))

    def workbench(self, actor: str) -> WorkbenchSettings:
        key = self._configuration.kinds[actor], actor, "workbench"
        return self._table(WorkbenchSettings, key) or WorkbenchSettings()

    def registration(self, actor: str | None = None) -> RegistrationSettings | None:
        """The file's table under the actor's own, with a whole `hub_url`. None if it is to register nowhere."""
        key: Key = ("registration",)
        merged = self._table(RegistrationSettings, key)
        own_key = (self._configuration.kinds[actor], actor, *key) if actor else None
        if own_key and (own := self._table(RegistrationSettings, own_key)):
            shared = merged.model_dump(exclude_unset=True) if merged else {}
            shared_hub = shared.get("hub_url") or next(iter(self.hubs), None)
            if own.hub_url and shared_hub not in (None, own.hub_url):
                # One hub's token is not for another.
                shared.pop("token", None)
            key = own_key if own.hub_url or not merged else key
            merged = RegistrationSettings(**shared | own.model_dump(exclude_unset=True))
        if merged is None or not merged.enabled:
            return None
        try:
            return self.with_hub(merged)
        except Invalid as error:
            raise wrong_setting(self._configuration.file, (*key, "hub_url"), str(error)) from None

    def registrations(self, actors: Iterable[str]) -> list[RegistrationSettings]:
        """The file's own, unless it leaves the choice of a hub to each actor, and then those of `actors`."""
        shared = self._table(RegistrationSettings, ("registration",))
        leaves_the_choice = shared and not shared.hub_url and len(self.hubs) != 1 and self._configuration.kinds
        return list(filter(None, map(self.registration, [*actors] if leaves_the_choice else [None, *actors])))

    def with_hub(self, settings: RegistrationSettings) -> RegistrationSettings:
        """Spells out a hub of this file, which is reached over ZeroMQ wherever it listens."""
        from zspa.hub.client import check_hub_url

        named = settings.hub_url or (self.hubs[0] if len(self.hubs) == 1 else None)
        if named in self.hubs:
            url = local_url(self._configuration.folder(named))
            return settings.model_copy(update={"hub_url": url, "token": self.hub(named).token})
        if named is None or ("://" not in named and self.hubs):
            own = f", or name a hub of this file; {suggest(named or '', self.hubs)}" if self.hubs else ""
            raise Invalid(f'give the URL of the hub, such as "https://hub.internal"{own}')
        check_hub_url(named)
        return settings

    def _table(self, model: type[Model], key: Key) -> Model | None:
        configuration = self._configuration
        table: Any = configuration.document
        for step in key:
            table = table.get(step)
        try:
            filled = fill_in(table, key, configuration.secrets)
        except WrongSetting as wrong:
            raise wrong_setting(configuration.file, wrong.key, str(wrong)) from None
        return None if table is None else validate(model, filled, configuration.file, key)
