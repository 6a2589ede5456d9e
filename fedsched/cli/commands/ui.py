"""`fedsched ui`: opens the dashboard."""

import os
import subprocess
import sys

import click

from fedsched.cli.base import Command, connect
from fedsched.cli.display import output

# Long enough to learn that there is no browser. One that is started afresh runs on until the user closes it.
_OPENING_S = 2
_OPEN = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.argv[1]))"


@click.command(cls=Command, epilog="fedsched ui\nfedsched ui --home net/bank --no-browser")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
def ui(no_browser: bool) -> None:
    """Open the dashboard in a browser, signed in with your token's role.

    The link holds no token, and works once, within two minutes. Where there is no browser it is printed.
    """
    link = connect().dashboard_link()
    if no_browser or output.wants_json() or not _open(link):
        output.say("Open this link within two minutes. It signs one browser in, once.")
        output.result({"url": link}, link)
    else:
        output.say(
            f"Opened {link.partition('#')[0]} in your browser. If it did not appear, use --no-browser."
        )


def _open(link: str) -> bool:
    # Without a display, `webbrowser` would start a text browser, which runs no script.
    if sys.platform == "linux" and not any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        return False
    quiet = subprocess.DEVNULL
    opener = subprocess.Popen(
        [sys.executable, "-I", "-c", _OPEN, link],
        stdin=quiet,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,
    )
    try:
        return opener.wait(_OPENING_S) == 0
    except subprocess.TimeoutExpired:
        return True
