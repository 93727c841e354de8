"""Tensors and JSON on disk: written whole or not at all, and read without running code."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from torch_mhr.errors import InputError

FORMAT = 1

Tensors = dict[str, Tensor]


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{prefix}.{key}": value for key, value in tensors.items()}


def under_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    start = f"{prefix}."
    return {key[len(start) :]: value for key, value in tensors.items() if key.startswith(start)}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path whose content replaces `path` once it is safely on disk."""
    # A folder, so that whatever a killed writer left in it goes with the next write.
    scratch = path.with_name(f".{path.name}.partial") / path.name
    try:
        scratch.parent.mkdir(exist_ok=True)
        yield scratch
        scratch.chmod(scratch.parent.stat().st_mode & 0o666)  # safetensors ignores the umask
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot write {path}: {error}. Earlier files are unharmed.") from error
    finally:
        shutil.rmtree(scratch.parent, ignore_errors=True)


def dump_tensors(path: Path, tensors: Mapping[str, Tensor], info: Any = None) -> None:
    plain = {key: value.detach().cpu().contiguous() for key, value in tensors.items()}
    save_file(plain, path, {"info": json.dumps({"format": FORMAT, "info": info})})


def dump_json(path: Path, content: Mapping[str, Any], indent: int | None = 2) -> None:
    path.write_text(json.dumps({"format": FORMAT, **content}, indent=indent), encoding="utf-8")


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
        raise InputError(f"{path} is truncated or damaged: {error}") from error


def read_tensors(path: Path) -> tuple[Tensors, Any]:
    with reading(path), safe_open(path, "pt") as file:
        header = _of_known_format(json.loads(file.metadata()["info"]), path)
        return {key: file.get_tensor(key) for key in file.keys()}, header["info"]  # noqa: SIM118


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        return _of_known_format(json.loads(path.read_text(encoding="utf-8")), path)


def _of_known_format(content: dict[str, Any], path: Path) -> dict[str, Any]:
    version = content["format"]
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, newer than this release's {FORMAT}: upgrade torch_mhr"
        )
    return {key: value for key, value in content.items() if key != "format"}
