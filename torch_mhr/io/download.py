"""Downloads that either finish or leave nothing behind."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch_mhr.errors import InputError

TIMEOUT_SECONDS = 60
CHECKSUMS = Path(__file__).with_name("checksums.txt")  # an address and its SHA-256 on each line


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
    import pooch  # here, as importing it takes a moment that most loads need not spend

    known = dict(map(str.split, CHECKSUMS.read_text(encoding="utf-8").splitlines()))
    store = pooch.Pooch(path.parent, "", {path.name: known.get(url)}, {path.name: url})
    try:
        store.fetch(
            path.name, downloader=pooch.HTTPDownloader(False, 1 << 20, timeout=TIMEOUT_SECONDS)
        )
    except OSError as error:
        raise InputError(f"cannot download {url}: {error}") from None
    except ValueError:
        raise InputError(f"{url} arrived damaged and was discarded: wrong checksum") from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # pooch ignores the umask
