"""The entry point of `zspa-node`, and its table of commands."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from zspa.cli.terminal import say, write_utf8
from zspa.errors import ConfigError, Error, Invalid

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Name: (where it lives in zspa.cli.commands, its line in --help). A module is imported only when its command runs.
COMMANDS = {
    "demo": ("demo.command:demo", "Watch a CRM and an ERP stay in step through a crash."),
    "init": ("init:init", "Write a first file, from the tables of two solutions."),
    "learn": ("learn:learn", "Propose a schema and a receive block from sample messages."),
    "run": ("run:run", "Run the actors of the file, one process each."),
    "check": ("check:check", "Try everything that the file names, and say what is wrong."),
    "status": ("status:status", "Show how each actor is doing."),
    "links": ("links:links", "Print links to the workbenches and the hub's page."),
    "publish": ("publish:publish", "Publish a message, or each line of standard input."),
    "tail": ("tail:tail", "Print the messages of a topic."),
    "subscriptions": ("subscriptions:subscriptions", "List or delete subscriptions."),
    "dead-letters": ("dead_letters:dead_letters", "List, show, replay or purge messages that need a person."),
    "plan": ("agents:plan", "Show what an agent would publish and write, and change nothing."),
    "trace": ("agents:trace", "Show one record's history at an agent."),
    "drift": ("agents:drift", "Compare what an agent received with its solution now."),
    "resync": ("agents:resync", "Ask the publishers of an agent's topics for everything again."),
    "conflicts": ("agents:conflicts", "List or resolve the edits that lost a merge."),
    "held": ("agents:held", "List, release or drop mass deletes and uncertain adds."),
    "triggers": ("agents:triggers", "Remove the triggers that an agent installed."),
    "catalogue": ("catalogue:catalogue", "List the services that a hub knows."),
    "parallel": ("parallel:parallel", "Spread sessions of a scenario over executors."),
    "call": ("call:call", "Ask a service, and print its answer."),
    "cache": ("cache:cache", "List or clear the answers that the proxy keeps."),
    "invite": ("members:invite", "Print a one-time invitation to the broker."),
    "join": ("join:join", "Make an agent a member of another's broker."),
    "trust": ("trust:trust", "Pair agents, and grant, revoke or rotate."),
    "secrets": ("secrets:secrets", "Set, list or delete the file's secrets."),
    "backup": ("backup:backup", "Copy the file's state to a folder, while it runs."),
    "restore": ("restore:restore", "Bring the state back from a backup."),
    "systemd": ("systemd:systemd", "Print a hardened unit that runs the file."),
    "completion": ("completion:completion", "Print a script that makes Tab complete in a shell."),
    "members": ("members:members", "List or change who may do what on which topics."),
}


def _leave_ascii_behind() -> None:
    """Start again in Python's UTF-8 mode, without which no argument or path beyond ASCII can be read or printed.

    Python chooses that mode by itself for the locale C, but not for every ASCII locale.
    """
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})


class _Commands(click.Group):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Runs as the program `zspa-node`."""
        _leave_ascii_behind()
        write_utf8()
        return super().__call__(*arguments, **keywords)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            from zspa.kinds.mistakes import suggest

            ctx.fail(f"there is no command {cmd_name!r}; {suggest(cmd_name, COMMANDS)}")
        module, name = COMMANDS[cmd_name][0].split(":")
        command: click.Command = getattr(import_module(f"zspa.cli.commands.{module}"), name)
        if ctx.resilient_parsing:
            from zspa.cli.commands.completion import prepare_for_tab

            prepare_for_tab(command, "agent" if module in ("agents", "learn") else None)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        """click's own would import every command."""
        from click.shell_completion import CompletionItem

        fitting = [CompletionItem(name, help=COMMANDS[name][1]) for name in COMMANDS if name.startswith(incomplete)]
        return [*fitting, *click.Command.shell_complete(self, ctx, incomplete)]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for argument in args:
            try:
                argument.encode()
            except UnicodeEncodeError:
                ctx.fail(f"the argument {os.fsencode(argument)[:40]!r} is not UTF-8 text")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        try:
            ctx.exit(super().invoke(ctx) or 0)
        except (KeyboardInterrupt, click.Abort):
            ctx.exit(130)
        except click.NoSuchOption as error:
            if error.option_name in ("-c", "--config"):
                ctx.fail(f"put the file before the command: zspa-node -c FILE {ctx.invoked_subcommand} ...")
            raise
        except BrokenPipeError:
            # The reader has seen enough, as `head` does. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)
        except (Error, OSError) as error:
            say(f"error: {error}")
            ctx.exit(2 if isinstance(error, ConfigError | Invalid) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    envvar="ZSPA_CONFIG",
    default="zspa.toml",
    help="The configuration file. Default: $ZSPA_CONFIG, then ./zspa.toml.",
)
@click.version_option(package_name="zspa")
@click.pass_context
def main(context: click.Context, config: Path) -> None:
    """Keep business systems in step over a sealed, durable bus.

    Exit status: 0 fine, 1 failed or unhealthy, 2 wrong usage or configuration, 3 something needs a person.
    """
    context.obj = config
