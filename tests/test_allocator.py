import os
from unittest.mock import Mock

import pytest

from torch_mhr import allocator


@pytest.mark.parametrize(
    ("libc", "environment", "calls"),
    [("glibc", {}, 2), ("glibc", {"MALLOC_ARENA_MAX": "2"}, 0), ("", {}, 0)],
)
def test_only_an_untuned_glibc_is_tuned(monkeypatch, libc, environment, calls):
    library = Mock()
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(allocator.platform, "libc_ver", lambda: (libc, ""))
    monkeypatch.setattr(allocator.ctypes, "CDLL", lambda _: library)
    allocator.keep_freed_memory.__wrapped__()
    assert library.mallopt.call_count == calls
