"""What all commands share: the four global options, examples in the help, and exit statuses."""

import sys
from collections.abc import Callable
from enum import IntEnum
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeVar

import click

from fedsched.cli.display.text import printable
from fedsched.core.errors import FedschedError
from fedsched.core.units import parse_duration
from fedsched.home import Home

if TYPE_CHECKING:
    from fedsched.client import Client
    from fedsched.client.files import File


F = TypeVar("F", bound=Callable[..., Any])

# Whoever opens the file says what is wrong with it, so click checks nothing.
PATH = click.Path(readable=False)


class Exit(IntEnum):
    """The exit statuses other than success and wrong usage."""

    REFUSED = 1
    UNREACHABLE = 75
    TIMED_OUT = 124
    INTERRUPTED = 130


def _remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
    # An unset shell variable must not send a command to the default party.
    if value == "":
        raise click.BadParameter("it is empty.")
    if value is not None:
        context.meta[f"fedsched.{option.name}"] = value  # A command shares `meta` with its groups.


def given(option: str) -> str | None:
    """A global option's value, wherever it stood on the command line."""
    return click.get_current_context().meta.get(f"fedsched.{option}")


def home() -> Home:
    return Home.at(given("home"))


def connect() -> "Client":
    from fedsched.client import Client

    client = Client(given("home"), server=given("server"), token=given("token"))
    return click.get_current_context().with_resource(client)


class Command(click.Command):
    """Takes the global options, and shows each line of its `epilog` as an example."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        shared: dict[str, Any] = {"expose_value": False, "callback": _remember}
        self._global_options = [
            click.Option(
                ["--home"],
                metavar="DIR",
                help="The party's folder.  [env: FEDSCHED_HOME; default: ~/.fedsched]",
                **shared,
            ),
            click.Option(["--server"], metavar="URL", help="Any server.  [env: FEDSCHED_SERVER]", **shared),
            click.Option(["--token"], metavar="T", help="A token for it.  [env: FEDSCHED_TOKEN]", **shared),
            click.Option(
                ["-o", "--output"],
                type=click.Choice(["table", "json"]),
                help="With json, standard output is one JSON value.",
                **shared,
            ),
        ]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        params = super().get_params(ctx)
        return [*params[: len(self.params)], *self._global_options, *params[len(self.params) :]]

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for line in (self.epilog or "").splitlines():
                formatter.write(f"  {line}\n")

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FedschedError as error:
            from fedsched.client import Unreachable

            click.echo(printable(f"Error: {error.message}\n{error.hint}".strip(), lines=True), err=True)
            ctx.exit(Exit.UNREACHABLE if isinstance(error, Unreachable) else Exit.REFUSED)
        except KeyboardInterrupt:
            ctx.exit(Exit.INTERRUPTED)


class Group(Command, click.Group):
    """A group whose commands take the global options too."""

    command_class = Command


def stacked(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    """Several options as one decorator, in the order of the help."""
    return lambda command: reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def word_list(*choices: str) -> Callable[[click.Context, click.Parameter, tuple[str, ...]], list[str]]:
    """A repeatable option's callback that reads words with commas between them."""

    def read(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
        words = [word.strip() for value in values for word in value.split(",")]
        return [click.Choice(choices).convert(word, option, context) for word in dict.fromkeys(words) if word]

    return read


terms_options = stacked(
    click.option(
        "--allow",
        metavar="rows,exact",
        multiple=True,
        callback=word_list("rows", "exact"),
        help="Let partners learn values about single rows of this party's data, or sums without noise.",
    ),
    click.option(
        "--min-rows",
        type=click.IntRange(0),
        metavar="N",
        help="The fewest of this party's rows behind anything that partners get.  [default: 100]",
    ),
)


def seconds(_context: click.Context, _option: click.Parameter, value: str | None) -> float | None:
    """An option's callback that reads a duration."""
    try:
        return None if value is None else parse_duration(value)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


def duration(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """An option's callback that checks a duration and keeps it as written."""
    seconds(context, option, value)
    return value


def source(file: str) -> "File":
    """`-` is standard input."""
    return sys.stdin.buffer if file == "-" else file
