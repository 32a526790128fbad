"""The base of every table in a configuration file."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, model_validator

from zspa.actors.transport.address import Endpoint
from zspa.kinds.mistakes import WrongSetting, suggest
from zspa.kinds.site import Need, Place, Resident, Site

if TYPE_CHECKING:
    from zspa.kinds.actor import SiteActor
    from zspa.kinds.examination import Examination
    from zspa.kinds.findings import Finding
    from zspa.kinds.workbench import Workbench

SIZE_FORM = 'write a number and a unit, such as "500MB" or "2GiB"'
_AMOUNT = re.compile(r"\s*(-?(?:\d+(?:\.\d+)?|\.\d+))\s*([A-Za-z]*)\s*")
_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms",
        1: "s sec second seconds",
        60: "m min minute minutes",
        3600: "h hour hours",
        86400: "d day days",
    }.items()
    for spelling in spellings.split()
}


def parse_duration(value: object) -> object:
    """Seconds for text such as "500ms" or "7d". A number is seconds already."""
    if type(value) in (int, float):
        return value
    amount = _AMOUNT.fullmatch(value) if isinstance(value, str) else None
    # "6M" may well mean months.
    if not amount or amount[2] == "M" or amount[2].lower() not in _SECONDS:
        raise ValueError('write a number and a unit, such as "500ms", "30s", "5m", "12h" or "7d"')
    return float(amount[1]) * _SECONDS[amount[2].lower()]


def _check_size(value: object) -> object:
    # pydantic would read "1,5GB" as one byte.
    if type(value) is not int and not (isinstance(value, str) and _AMOUNT.fullmatch(value)):
        raise ValueError(SIZE_FORM)
    return value


Duration = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(parse_duration)]
Size = Annotated[ByteSize, Field(gt=0), BeforeValidator(_check_size)]
EndpointText = Annotated[str, AfterValidator(lambda text: f"tcp://{Endpoint.parse(text)}")]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: object) -> object:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                raise WrongSetting((key,), f"unknown key; {suggest(key, known)}")
        return table


class KindSettings(Settings):
    """One `[KIND.NAME]` table. The entry points `zspa.kinds` name the subclasses.

    The launcher imports every kind that a file uses, so `build` imports whatever is heavy.
    """

    serves_domain: ClassVar[bool] = False
    """Whether other actors can use this one as a domain, under its name."""
    is_elsewhere: ClassVar[bool] = False
    """Whether that domain is on another engine, and so works while this actor does not run."""
    transient_files: ClassVar[tuple[str, ...]] = ()
    """Patterns for the files in its folder that a backup leaves out."""

    def needs(self) -> list[Need]:
        """The topics that it uses, from which the file's brokers derive its rights."""
        return []

    def partners(self) -> list[str]:
        """The actors of the file that it names as its partners. Both sides find each other in `Site.partners_of`."""
        return []

    def resident(self, kind: str, name: str, neighbours: Mapping[str, "KindSettings"]) -> Resident:
        """What the others know of it. Override this where that depends on its name, or on the rest of the file."""
        return Resident(kind, self.serves_domain, self.needs(), self.partners())

    def outlook(self, site: Site, name: str) -> Site:
        """As much of the site as its actor reads. A reload restarts the actor if this or its own table has changed."""
        return site.seen_by(name)

    def check(self, site: Site, name: str) -> None:
        """Raise `WrongSetting` for what is wrong only in view of the rest of the file. Opens nothing."""

    def written_folders(self, base: Path) -> list[Path]:
        """Where it writes outside the state folder, which a systemd unit must allow. `base` is the file's folder."""
        return []

    def listens(self) -> dict[str, str]:
        """Each "HOST:PORT" on which it listens, by the setting that names it."""
        return {}

    def examine(self, examination: "Examination") -> Iterator["Finding"]:
        """Try what it needs outside zspa, for `zspa-node check`, and change nothing. It runs on a thread of its own."""
        return iter(())

    @classmethod
    def carry_over(cls, former: Path, restored: Path) -> list[str]:
        """Bring into a restored folder what must outlast the one that it replaces, which may be empty or damaged.

        Returns what to tell the person who restores.
        """
        return []

    @classmethod
    def workbench(cls) -> "type[Workbench]":
        """What describes the page of each actor of this kind."""
        from zspa.kinds.workbench import Workbench

        return Workbench

    @abstractmethod
    def build(self, place: Place) -> "SiteActor": ...
