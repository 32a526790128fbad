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
from zspa.cli.drafting.pairing import choose
from zspa.cli.drafting.site import SiteDraft, plain_name
from zspa.cli.drafting.survey import Side, describe_all, with_profiles
from zspa.cli.file.configuration import Configuration
from zspa.cli.file.references import fill_in
from zspa.cli.terminal import one_line, say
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
@click.option(
    "--table",
    "tables",
    multiple=True,
    metavar="PATTERN[=PATTERN]",
    help="Draft only these tables, such as 'sales.*', or pair two, as in Customer=contacts. Repeatable.",
)
@click.option("--encoding", help="Of CSV files that are not UTF-8, such as windows-1252.")
@click.pass_obj
def init(file: Path, source: str | None, target: str | None, tables: tuple[str, ...], encoding: str | None) -> None:
    """Write a commented configuration file, with the tables and fields that the solutions have.

    It only reads the solutions. Paths in their URLs are relative to the file, and a password goes to the secret store.
    """
    if file.exists():
        raise Invalid(f"{file} exists already; move it away, or name another file with -c")
    if not file.parent.is_dir():
        raise Invalid(f"there is no folder {file.parent}; make it, or name another file with -c")
    if tables and not (source or target):
        raise Invalid("--table chooses among a solution's tables; name the solution with --from or --to")
    base, passwords = file.absolute().parent, dict[str, str]()
    sender = _side("from", source, base, encoding, _TAKEN_NAMES, tables) if source else None
    receiver = _side("to", target, base, encoding, (*_TAKEN_NAMES, sender.agent if sender else "")) if target else None
    sender, receiver = (side and _without_passwords(side, passwords) for side in (sender, receiver))
    draft = SiteDraft(sender, receiver, tables)
    with file.open("x", encoding="utf-8") as stream:
        stream.write(draft.text())
    for name, password in passwords.items():
        Configuration(file).secrets().set(name, password.encode())
        say(f"Stored the password as the secret {name}.")
    for line in draft.report():
        say(one_line(line))
    if draft.is_idle():
        say("As it stands, the draft publishes nothing.")
    say(f"Wrote {file}. It is a draft: read it, then try `zspa-node plan AGENT`.")


def _side(
    option: str, url: str, base: Path, encoding: str | None, taken: tuple[str, ...], wanted: tuple[str, ...] = ()
) -> Side:
    is_csv = url.lower().startswith("csv:")
    options = {"encoding": encoding} if encoding and is_csv else {}
    name = plain_name(_own_name(url), option).lower()
    agent = f"{name}-{option}" if name in taken else name
    try:
        with closing(open_connector(Solution(fill_in(url, (), None), base, options=options))) as connector:
            tables, unreadable = describe_all(connector)
            side = Side(agent, url, tables, is_csv, options, unreadable=unreadable)
            if option == "from" and tables:
                side = with_profiles(side, connector, choose(side, wanted))
    except (ConfigError, WrongSetting) as error:
        raise Invalid(f"--{option}: {_as_option(str(error))}") from None
    if not tables and is_csv and option == "from":
        raise Invalid(f"--from: found no .csv, .tsv or .txt file in {base / url[4:]}; correct the path")
    if not tables and not is_csv:
        say(f"Found no tables in the solution after --{option}.")
    causes = {table: _as_option(cause) for table, cause in side.unreadable.items()}
    return msgspec.structs.replace(side, unreadable=causes)


def _as_option(problem: str) -> str:
    """A connector words its problems for a configuration file, and there is none yet."""
    return problem.removeprefix("solution: ").replace("options.encoding =", "--encoding")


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
