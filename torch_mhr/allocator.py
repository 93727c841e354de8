"""Keeps glibc from handing a step's scratch memory back to the system after every step."""

import ctypes
import os
import platform
from functools import cache

_TOP_PAD, _MMAP_THRESHOLD = -2, -3  # from malloc.h


@cache
def keep_freed_memory() -> None:
    """Lets each heap keep 256 MB for reuse, unless the user has tuned malloc already.

    Faulting the same pages in again takes up to a third of a search.
    """
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TOP_PAD, 2**28)
        mallopt(_MMAP_THRESHOLD, 2**25)  # its own ceiling, which a fixed pad stops it from reaching
