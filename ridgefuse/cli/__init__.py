"""The `ridgefuse` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from ridgefuse._version import __version__
from ridgefuse.cli import machine, offline, optimizing, running, tuning
from ridgefuse.cli.repeats import Command
from ridgefuse.cli.streams import notices, say
from ridgefuse.cli.sweep import sweep
from ridgefuse.errors import InputError, RidgefuseError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 done, 1 a check failed, 2 bad input or usage, 3 no device or the device failed.",
)
app.command("devices", cls=Command)(machine.devices)
app.command("calibrate", cls=Command)(machine.calibrate)
app.command("predict", cls=Command)(offline.predict)
app.command("explain", cls=Command)(offline.explain)
app.command("compare", cls=Command)(offline.compare)
app.command("optimize", cls=Command)(optimizing.optimize)
app.command("sweep", cls=Command)(sweep)
app.command("profile", cls=Command)(running.profile)
app.command("compile", cls=Command)(running.compile_model)
app.command("run", cls=Command)(running.run)
app.command("verify", cls=Command)(running.verify)
app.command("tune", cls=Command)(tuning.tune)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ridgefuse {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Compile ONNX models into fused Vulkan kernels, and predict and measure their time."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Ends by raising SystemExit."""
    # A name that the terminal's encoding lacks is escaped, and does not end the command.
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        with notices():
            app(args=arguments, prog_name="ridgefuse")
    except RidgefuseError as error:
        say("error", str(error))
        sys.exit(error.exit_code)
    except (OSError, MemoryError) as error:
        say("error", str(error) or "there is not enough memory")
        sys.exit(InputError.exit_code)
