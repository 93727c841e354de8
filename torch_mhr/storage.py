"""Files on disk: written whole or not at all, and read without running code."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from torch_mhr.errors import InputError, is_out_of_memory

FORMAT = 2

Tensors = dict[str, Tensor]


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{prefix}.{key}": value for key, value in tensors.items()}


def under_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    start = f"{prefix}."
    return {key[len(start) :]: value for key, value in tensors.items() if key.startswith(start)}


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failed write into an error that names its target."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        if isinstance(error, BrokenPipeError) or is_out_of_memory(error):
            raise
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot write {path}: {reason}. Earlier files are unharmed.") from error


def flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def output(name: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a scratch path whose content, once it is complete, goes to the file `name`."""
    path = Path(name).expanduser()
    with writing(path):
        target = Path(os.path.realpath(path))  # a link stays a link
        stream = _standard_stream(path)
        # Pipes, devices, open descriptors and read-only files are not for us to replace.
        in_place = path.exists() and (
            stream is not None
            or path.parent == Path("/dev/fd")
            or not (target.is_file() and os.access(target, os.W_OK))
        )
        with TemporaryDirectory(".partial", ".", None if in_place else target.parent) as folder:
            scratch = Path(folder, path.name)  # pandas chooses a compression by the suffix
            yield scratch
            if in_place:
                sink = path if stream is None else os.dup(stream)
                with scratch.open("rb") as source, open(sink, "wb") as file:  # noqa: PTH123
                    shutil.copyfileobj(source, file)
            else:
                flush(scratch)
                with suppress(FileNotFoundError):
                    shutil.copymode(target, scratch)
                scratch.replace(target)


def _standard_stream(path: Path) -> int | None:
    """The descriptor of standard output or error, flushed, if `path` leads there."""
    for number, stream in ((1, sys.stdout), (2, sys.stderr)):
        with suppress(OSError):
            if path.stat().st_ino and os.path.samestat(path.stat(), os.fstat(number)):
                stream.flush()
                return number
    return None


def dump_tensors(path: Path, tensors: Mapping[str, Tensor], info: Any = None) -> None:
    plain = {key: value.detach().cpu().contiguous() for key, value in tensors.items()}
    save_file(plain, path, {"info": json.dumps({"format": FORMAT, "info": info})})


def dump_json(path: Path, content: Mapping[str, Any], indent: int | None = 2) -> None:
    path.write_text(json.dumps({"format": FORMAT, **content}, indent=indent), encoding="utf-8")


def dump_lines(path: Path, rows: Iterable[Any]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever a damaged file raises into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path} is missing") from error
    except (SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{path} is truncated or damaged: {error}") from error


def read_tensors(path: Path) -> tuple[Tensors, Any]:
    """The tensors, and the `info` that they were written with."""
    with reading(path), safe_open(path, "pt") as file:
        _, header = _versioned(file.metadata()["info"], path)
        # Views would keep the file mapped, and Windows cannot replace a mapped file.
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        return tensors, header["info"]


def read_json(path: Path) -> tuple[int, dict[str, Any]]:
    """The format that the file was written in, and its content."""
    with reading(path):
        return _versioned(path.read_text(encoding="utf-8"), path)


def _versioned(text: str, path: Path) -> tuple[int, dict[str, Any]]:
    content = dict(json.loads(text))
    version = content.pop("format")
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, newer than this release's {FORMAT}: upgrade torch_mhr"
        )
    return version, content
