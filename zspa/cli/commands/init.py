"""`zspa-node init`."""

import re
from contextlib import closing
from itertools import count
from pathlib import Path
from string import digits
from urllib.parse import unquote, urlsplit

import click
import msgspec

from zspa.agent.connectors.base import Solution, open_connector
from zspa.cli.drafting.site import Side, SiteDraft, plain_name
from zspa.cli.file.configuration import Configuration
from zspa.cli.file.references import fill_in
from zspa.cli.terminal import say
from zspa.errors import ConfigError, Invalid
from zspa.kinds.mistakes import WrongSetting

_TAKEN_NAMES = ("store", "operator")
_PASSWORD = re.compile(
    r"^[\w+.-]+://[^/:]*:(?!\$\{)(?P<before_host>[^@]+)(?=@)"
    r"|[?&]\w*(?:password|secret|token|api_?key)=(?!\$\{)(?P<query>[^&]+)",
    re.IGNORECASE,
)


@click.command()
@click.option("--from", "source", metavar="URL", help="The solution that has the records, such as sqlite:///crm.db.")
@click.option("--to", "target", metavar="URL", help="The solution that is to get them.")
@click.option("--encoding", help="Of CSV files that are not UTF-8, such as windows-1252.")
@click.pass_obj
def init(file: Path, source: str | None, target: str | None, encoding: str | None) -> None:
    """Write a commented configuration file, with the tables and fields that the solutions have.

    It only reads the solutions. Paths in their URLs are relative to the file, and a password goes to the secret store.
    """
    if file.exists():
        raise Invalid(f"{file} exists already; move it away, or name another file with -c")
    if not file.parent.is_dir():
        raise Invalid(f"there is no folder {file.parent}; make it, or name another file with -c")
    base, passwords = file.absolute().parent, dict[str, str]()
    sender = _side("from", source, base, encoding, _TAKEN_NAMES) if source else None
    receiver = _side("to", target, base, encoding, (*_TAKEN_NAMES, sender.agent if sender else "")) if target else None
    draft = SiteDraft(*(side and _without_passwords(side, passwords) for side in (sender, receiver)))
    with file.open("x", encoding="utf-8") as stream:
        stream.write(draft.text())
    for name, password in passwords.items():
        Configuration(file).secrets().set(name, password.encode())
        say(f"Stored the password as the secret {name}.")
    for route in draft.routes:
        lacking = ", ".join(route.mapping.lacking)
        state = f"commented out, as nothing fills {lacking}" if lacking else ", ".join(route.mapping.fillings)
        say(f"{route.source} -> {route.target}: {state}")
    for table in draft.keyless:
        say(f"{table}: commented out, as no column looks like a key; name one in `key`, then try `zspa-node learn`")
    if sender and receiver and not draft.routes and len(draft.keyless) < len(sender.tables):
        say("No two tables look alike, so the blocks are left to you.")
    say(f"Wrote {file}. It is a draft: read it, then try `zspa-node plan AGENT`.")


def _side(option: str, url: str, base: Path, encoding: str | None, taken: tuple[str, ...]) -> Side:
    is_csv = url.lower().startswith("csv:")
    options = {"encoding": encoding} if encoding and is_csv else {}
    try:
        with closing(open_connector(Solution(fill_in(url, (), None), base, options=options))) as connector:
            tables = {name: table for name in connector.tables() if (table := connector.describe(name))}
    except (ConfigError, WrongSetting) as error:
        problem = str(error).removeprefix("solution: ").replace("options.encoding =", "--encoding")
        raise Invalid(f"--{option}: {problem}") from None
    if not tables and is_csv and option == "from":
        raise Invalid(f"--from: found no .csv, .tsv or .txt file in {base / url[4:]}; correct the path")
    if not tables and not is_csv:
        say(f"Found no tables in the solution after --{option}.")
    name = plain_name(_own_name(url), option).lower()
    return Side(f"{name}-{option}" if name in taken else name, url, tables, is_csv, options)


def _own_name(url: str) -> str:
    """That of the database, folder, class or host."""
    if url.startswith("http"):
        return (urlsplit(url).hostname or "").partition(".")[0].strip(digits) or "api"
    return Path(re.split("[:@]", url.rpartition("@")[2].partition("?")[0])[-1]).stem


def _without_passwords(side: Side, passwords: dict[str, str]) -> Side:
    url, numbers = side.solution, count(2)
    while found := _PASSWORD.search(url):
        name, (start, end) = f"{side.agent}-password", found.span(found.lastgroup or 0)
        name = f"{name}-{next(numbers)}" if name in passwords else name
        # A reference is quoted for the URL only before an @.
        passwords[name] = found["query"] or unquote(found["before_host"])
        url = f"{url[:start]}${{secret:{name}}}{url[end:]}"
    return msgspec.structs.replace(side, solution=url)
