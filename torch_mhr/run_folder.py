"""A run's folder: one writer at a time, and files that are replaced together or not at all.

New files are written into `_PARTIAL`. Renaming that to `_PENDING` is the one step that replaces
the old ones: from then on readers prefer its files, until they have been moved to their places.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from torch_mhr import storage
from torch_mhr.errors import InputError

MANIFEST, NAMES, LOG = "run.json", "names.json", "metrics.jsonl"
GRAPH, WEIGHTS, CHECKPOINT = "graph.safetensors", "weights.safetensors", "checkpoint.safetensors"
FILES = (MANIFEST, CHECKPOINT, GRAPH, NAMES, WEIGHTS, LOG)
_LOCK, _PARTIAL, _PENDING = ".torch_mhr.lock", ".torch_mhr.partial", ".torch_mhr.pending"

# How each kind of file begins when this package wrote it, even if its end is lost.
_SIGNATURES = {
    ".safetensors": rb'(?s).{8}\{"__metadata__":\{"info":"\{\\"format\\": \d+, \\"info\\"',
    ".json": rb'\{\s*"format": \d+,',
    ".jsonl": rb'\{"seconds": |\Z',
}


class Saved(NamedTuple):
    """A run as it was read. `files` has the tensors or the JSON of each file, by its name."""

    format: int
    manifest: dict[str, Any]
    files: dict[str, Any]


def _is_signed(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.match(_SIGNATURES[path.suffix], file.read(100)) is not None


def own_files(folder: Path, names: Collection[str] = FILES) -> list[str]:
    """Those of `names` that exist. Refuses a folder in which one of them is somebody else's."""
    found = [name for name in names if os.path.lexists(folder / name)]
    signed = [name for name in found if _is_signed(folder / name)]
    # Anyone's JSON may begin as ours does, but ours always has tensors beside it.
    own = signed if any(name.endswith(".safetensors") for name in signed) else []
    for name in found:
        if name not in own:
            raise InputError(
                f"{folder / name} is not part of anything that torch_mhr saved, and is never "
                "replaced: move it, or choose another folder"
            )
    return found


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder and keeps other writers out. If nothing is saved, nothing is left."""
    with ExitStack() as stack:
        try:
            for new in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
                stack.callback(_quietly, new.rmdir)
            folder.mkdir(parents=True, exist_ok=True)
            # The system holds this lock, so it ends with the process however that ends.
            stack.enter_context(FileLock(folder / _LOCK, timeout=0))
            stack.callback(_quietly, (folder / _LOCK).unlink)  # while it is still held
            _settle(folder)
        except Timeout:
            raise InputError(f"another fit or save is writing to {folder}") from None
        except OSError as error:
            raise InputError(f"cannot write a run to {folder}: {error.strerror}") from error
        stack.callback(_quietly, lambda: _settle(folder))
        yield


def _quietly(tidy: Callable[[], None]) -> None:
    with suppress(OSError):
        tidy()


@contextmanager
def claimed(folder: Path, resume: bool = False, overwrite: bool = False) -> Iterator[str | None]:
    """Locks a folder that a run may be saved in. Yields CHECKPOINT or MANIFEST to resume from."""
    if resume and overwrite:
        raise InputError("give --resume or --overwrite, not both")
    with locked(folder):
        found = own_files(folder)
        start = next((name for name in (CHECKPOINT, MANIFEST) if resume and name in found), None)
        if found and not overwrite and start is None:
            hint = "--resume to continue its fit, or " * (CHECKPOINT in found)
            raise InputError(
                f"{folder} already holds a run; use {hint}--overwrite (overwrite=True)"
            )
        yield start


def _settle(folder: Path) -> None:
    """Completes a replacement that has taken effect, and drops one that has not."""
    shutil.rmtree(folder / _PARTIAL, ignore_errors=True)
    pending = folder / _PENDING
    if (pending / MANIFEST).exists():
        (folder / CHECKPOINT).unlink(missing_ok=True)
    if pending.exists():
        for path in sorted(pending.iterdir()):
            path.replace(folder / path.name)
        pending.rmdir()


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder whose files replace those of a locked `folder`, all at once."""
    scratch = folder / _PARTIAL
    with storage.writing(folder):
        _settle(folder)
        scratch.mkdir()
        yield scratch
        written = list(scratch.iterdir())
        own_files(folder, [*{path.name for path in written}, *_tensor_files(folder)])
        for path in written:
            path.chmod(scratch.stat().st_mode & 0o666)  # safetensors ignores the umask
            storage.flush(path)
        scratch.rename(folder / _PENDING)
        _settle(folder)


def _tensor_files(folder: Path) -> list[str]:
    return [name for name in (CHECKPOINT, GRAPH, WEIGHTS) if _is_signed(folder / name)]


def current(folder: Path, name: str) -> Path:
    """Where a file is now: a writer that was killed may have left it pending."""
    pending = folder / _PENDING / name
    return pending if pending.exists() else folder / name


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_run(
    folder: Path, manifest: Mapping[str, Any], files: Mapping[str, Any], log: list[dict[str, Any]]
) -> None:
    """Replaces the run and the checkpoint in a claimed folder. `files` are tensors or JSON."""
    with replacing(folder) as scratch:
        for name, content in files.items():
            if name.endswith(".json"):
                storage.dump_json(scratch / name, content, indent=None)
            else:
                storage.dump_tensors(scratch / name, content)
        digests = {name: _digest(scratch / name) for name in files}
        storage.dump_json(scratch / MANIFEST, {**manifest, "sha256": digests})
        storage.dump_lines(scratch / LOG, log)


def read_run(folder: Path) -> Saved:
    """Reads what `write_run` wrote, and checks each file against the manifest."""
    with suppress(InputError):  # readers take no lock, so a writer may have come in between
        return _read_once(folder)
    return _read_once(folder)


def _read_once(folder: Path) -> Saved:
    if not current(folder, MANIFEST).is_file():
        if current(folder, CHECKPOINT).is_file():
            raise InputError(f"the fit in {folder} has not finished; continue it with --resume")
        raise InputError(f"{folder} is not a saved run: it has no {MANIFEST}")
    version, manifest = storage.read_json(current(folder, MANIFEST))
    files: dict[str, Any] = {}
    with storage.reading(folder):
        for name, digest in dict(manifest.pop("sha256")).items():
            path = current(folder, Path(name).name)
            is_json = name.endswith(".json")
            files[name] = storage.read_json(path)[1] if is_json else storage.read_tensors(path)[0]
            if _digest(path) != digest:  # after reading, or a newer file could pass unchecked
                raise InputError(f"{folder / name} is truncated, damaged or from another run")
    return Saved(version, manifest, files)
