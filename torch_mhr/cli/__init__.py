"""The `torch-mhr` command: arguments in, text or JSON out."""

import io
import logging
import os
import sys

from torch_mhr.allocator import keep_freed_memory
from torch_mhr.cli import querying, training
from torch_mhr.cli.shared import app
from torch_mhr.errors import InputError, is_out_of_memory, printable

__all__ = ["app", "main", "querying", "training"]


class _Notices(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(record.getMessage())


def _address_limit() -> int | None:
    """The bytes that `ulimit -v` allows, if it is set."""
    if sys.platform == "win32":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def main() -> None:
    """Runs a command. Bad input, or a lack of memory, ends it with one message and no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows would give a redirected one a code page
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    limit = _address_limit()
    # What the allocator keeps would count against a limit.
    if sys.argv[1:] and "--help" not in sys.argv and limit is None:
        keep_freed_memory()
    handler, log = logging.StreamHandler(), logging.getLogger("torch_mhr")
    handler.setFormatter(_Notices())
    log.addHandler(handler)
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    under = "" if limit is None else f" under a limit of {limit / 2**30:.1f} GB (ulimit -v)"
    try:
        app(prog_name="torch-mhr")
    except Exception as error:
        # At the limit, the interpreter can fail without saying why.
        exhausted = is_out_of_memory(error) or (limit and isinstance(error, SystemError))
        if exhausted and not isinstance(error, InputError):  # that one has better advice
            sys.exit(f"Error: out of memory{under}; allow more, or use a smaller graph or settings")
        if not isinstance(error, InputError | OSError):
            raise
        lines = "\n".join(map(printable, str(error).split("\n")))
        sys.exit(f"Error: {lines}")
    finally:
        log.removeHandler(handler)
