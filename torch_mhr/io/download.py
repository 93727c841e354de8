"""Downloads that either finish or leave nothing behind."""

import http.client
import os
import shutil
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch_mhr.errors import InputError
from torch_mhr.graph.triples import log

TIMEOUT_SECONDS = 60


def download_root(root: str | os.PathLike | None) -> Path:
    if root is not None:
        return Path(root).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torch_mhr"


def has_files(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """An empty folder that becomes ``target``, in one step, if the block succeeds."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download-") as scratch:
            folder = Path(scratch, target.name)
            folder.mkdir()
            yield folder
            if not has_files(target):  # another process may have finished first
                if target.is_dir():
                    target.rmdir()
                folder.rename(target)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from None


def download(url: str, path: Path) -> None:
    log.info("Downloading %s", url)
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as reply, path.open("wb") as file:
            shutil.copyfileobj(reply, file)
            size = int(reply.headers.get("Content-Length", file.tell()))
            if file.tell() != size:
                raise OSError(f"it ended after {file.tell():,} of {size:,} bytes")
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"cannot download {url}: {error}") from None
