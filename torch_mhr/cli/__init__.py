"""The `torch-mhr` command: arguments in, text or JSON out."""

import logging
import os
import sys

from torch_mhr.cli import querying, training
from torch_mhr.cli.shared import app
from torch_mhr.errors import InputError, printable

__all__ = ["app", "main", "querying", "training"]


class _Notices(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(record.getMessage())


def main() -> None:
    """Runs a command. Bad input ends it with one message and no traceback."""
    handler, log = logging.StreamHandler(), logging.getLogger("torch_mhr")
    handler.setFormatter(_Notices())
    log.addHandler(handler)
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        app(prog_name="torch-mhr")
    except (InputError, OSError) as error:
        lines = "\n".join(map(printable, str(error).split("\n")))
        sys.exit(f"Error: {lines}")
    finally:
        log.removeHandler(handler)
