"""Register the subcommands, and map exceptions to exit statuses."""

import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import dspsim
from dspsim.cli import calibration, catalogue, compress, export, run, sweep
from dspsim.cli.terminal import print_message
from dspsim.errors import InputError

BAD_INPUT, BROKEN_PIPE = 2, 141


class _CommandGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            try:
                return super().invoke(ctx)
            finally:
                _flush_stdout()
        except BrokenPipeError:
            raise typer.Exit(BROKEN_PIPE) from None
        except InputError as error:
            print_message(f"error: {error}")
        except OSError as error:
            print_message(f"error: {error.filename or 'output'}: {error.strerror or error}")
        except MemoryError:
            print_message("error: out of memory; try --timing-only, or a smaller input")
        raise typer.Exit(BAD_INPUT)


def _flush_stdout() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes again on exit, which would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


app = typer.Typer(
    cls=_CommandGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(sweep.sweep)
app.command()(export.export)
app.command(short_help="Prune and code a network's weights into a .dspw file.")(compress.compress)
app.command()(compress.decompress)
app.command()(calibration.validate)
app.command()(calibration.calibrate)
app.command("list")(catalogue.list_names)
app.command(short_help="Print a preset or a scenario, to save and edit.")(catalogue.show)
app.command()(catalogue.schema)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print("dspsim", dspsim.__version__)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Simulate CNN inference on multi-core DSPs. Start with: dspsim run c3d

    Exit status: 0 done, 1 outputs disagree with the reference, 2 bad input.
    """
