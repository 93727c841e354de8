"""The errors that users can act on. The command line prints these without a traceback."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Spells out control characters, so that a name cannot steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], str(text))


class InputError(ValueError):
    """An argument, file or saved run cannot be used; the message names the cause."""


class UnknownNameError(InputError):
    """A name matches no entity or relation, or more than one."""
