"""Reads what ``torch.save`` wrote of arrays and tensors, and nothing that could run code."""

import codecs
import io
import pickle
import struct
import zipfile
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np
import torch

from torch_mhr.errors import InputError
from torch_mhr.io.text import BLOCK, opened

REBUILDERS: list[Any] = [np.empty(0).__reduce__()[0], np.int64(0).__reduce__()[0]]
NUMPY = {
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    **{f"numpy.{c}.multiarray.{f.__name__}": f for c in ("core", "_core") for f in REBUILDERS},
}


class _NotOnlyArrays(Exception):
    pass


class _Arrays(pickle._Unpickler):
    """Holds each array once. Pickle stores its bytes as text, of which torch keeps four copies."""

    read: Any
    append: Any

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: text if isinstance(text, bytes) else text.encode("latin1")
        if f"{module}.{name}" not in NUMPY:
            raise _NotOnlyArrays
        return NUMPY[f"{module}.{name}"]

    def persistent_load(self, pid: Any) -> Any:
        raise _NotOnlyArrays

    def _load_text(self) -> None:
        (size,) = struct.unpack("<I", self.read(4))
        if size < BLOCK:
            self.append(self.read(size).decode())
            return
        content, blocks = io.BytesIO(), (min(BLOCK, left) for left in range(size, 0, -BLOCK))
        for text in codecs.iterdecode(map(self.read, blocks), "utf-8"):
            content.write(text.encode("latin1"))
        self.append(content.getvalue())

    dispatch: ClassVar[Any] = {**pickle._Unpickler.dispatch, pickle.BINUNICODE[0]: _load_text}


def load_arrays(path: Path) -> Any:
    with opened(path, "rb") as file:
        try:
            try:
                return _load_numpy(file)
            except _NotOnlyArrays:
                file.seek(0)
                return _load_tensors(file)
        except (
            *(pickle.UnpicklingError, zipfile.BadZipFile, struct.error),
            *(RuntimeError, LookupError, ValueError, TypeError, AttributeError),
        ):
            raise InputError(
                f"cannot read {path}: it is damaged, or holds objects that are not safe to load"
            ) from None


def _load_numpy(file: IO[bytes]) -> Any:
    if file.read(2) == b"PK":
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            with archive.open(names[0]) as content:
                return _Arrays(content).load()
    file.seek(0)
    # The older format starts with a magic number, a version and the machine's sizes.
    return [_Arrays(file).load() for _ in range(4)][-1]


def _load_tensors(file: IO[bytes]) -> Any:
    allowed: list[Any] = [(item, name) for name, item in NUMPY.items()]
    allowed += [type(np.dtype(code)) for code in "bhilqBHILQUO"]
    # Leaving the block would also forget what the user had allowed before it.
    allowed = [item for item in allowed if item not in torch.serialization.get_safe_globals()]
    with torch.serialization.safe_globals(allowed):
        return torch.load(file, map_location="cpu", weights_only=True)
