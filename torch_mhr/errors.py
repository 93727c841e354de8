"""The errors that users can act on. The command line prints these without a traceback."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# Few libraries raise MemoryError. Under a limit on address space, even imports and threads fail.
_NO_MEMORY = re.compile(
    r"out of memory|not enough memory|(can't|cannot|could not|unable to) allocate|bad.alloc"
    r"|ALLOC_FAILED|failed to map segment|cannot map zero-fill|can't start new thread",
    re.IGNORECASE,
)


def printable(text: object) -> str:
    """Spells out control characters, so that a name cannot steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], str(text))


class InputError(ValueError):
    """An argument, file or saved run cannot be used; the message names the cause."""


class UnknownNameError(InputError):
    """A name matches no entity or relation, or more than one."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error`, or what caused it, says that the host or a device has no memory left."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    # Leaves out what quotes the user's names and paths, which may say anything.
    reason = getattr(error, "strerror", None) or str(error)
    if not isinstance(error, InputError | KeyError) and _NO_MEMORY.search(reason):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)
