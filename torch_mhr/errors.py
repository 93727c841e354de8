"""The errors that users can act on. The command line prints these without a traceback."""


class InputError(ValueError):
    """An argument, file or saved run cannot be used; the message names the cause."""


class UnknownNameError(InputError):
    """A name matches no entity or relation, or more than one."""
