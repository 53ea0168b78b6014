"""The entry point of the ``dspsim`` command."""

import gc
import sys


def main() -> None:
    try:
        from dspsim.cli.app import app

        app(prog_name="dspsim")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # the collections at interpreter shutdown would traverse every module
