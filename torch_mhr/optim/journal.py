"""A fit's clock, metrics log, progress bar and checkpoints."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from torch_mhr.errors import InputError, is_out_of_memory
from torch_mhr.optim.distributed import agree, rank
from torch_mhr.run_folder import CHECKPOINT, LOG, claimed, replacing
from torch_mhr.storage import FORMAT, Tensors, dump_lines, dump_tensors, read_tensors

CHECKPOINT_SECONDS = 30.0

Callback = Callable[[dict[str, Any]], Any]
"""Gets each row of the metrics log. If it returns True, training ends there."""


class Journal:
    """Carries a fit's state from stage to stage, and across interruptions.

    `notes` (JSON) and `tensors` are whatever finished stages leave for later ones. A checkpoint
    holds both, and the state of the stage that is running.
    """

    def __init__(
        self, folder: Path | None = None, spent: float = 0.0, callback: Callback | None = None
    ) -> None:
        self.folder, self.callback = folder, callback
        self.notes: dict[str, Any] = {"format": FORMAT}
        self.tensors: Tensors = {}
        self.history: list[dict[str, Any]] = []
        self._origin = time.monotonic() - spent
        self._next_save, self._saves = 0.0, 0
        self._show: Callable[[str, float], None] | None = None

    @property
    def stopped(self) -> bool:
        return "stopped" in self.notes

    def elapsed(self) -> float:
        return time.monotonic() - self._origin

    def now(self) -> float:
        """Seconds since the fit began, by the first process's clock."""
        return agree(self.elapsed())

    @contextmanager
    def claiming(self, resume: bool, overwrite: bool) -> Iterator[str | None]:
        """Holds the folder for a whole fit. Yields the name of the file to resume from, if any."""
        if self.folder is None and resume:
            raise InputError("resume needs out, the folder of the run")
        with ExitStack() as stack:
            start = refusal = None
            try:
                if self.folder is not None and rank() == 0:
                    start = stack.enter_context(claimed(self.folder, resume, overwrite))
            except (InputError, OSError) as error:
                refusal = str(error)
            start, refusal = agree((start, refusal))
            if refusal is not None:
                raise InputError(refusal)
            try:
                yield start
            except Exception as error:
                # A fit that cannot begin holds no work, and must not block one that can.
                unbegun = start is None and self._saves == 1 and not self.history
                if (
                    self.folder
                    and unbegun
                    and (isinstance(error, InputError) or is_out_of_memory(error))
                ):
                    (self.folder / CHECKPOINT).unlink()
                raise

    def restore(self) -> None:
        assert self.folder is not None
        self.tensors, info = read_tensors(self.folder / CHECKPOINT)
        if info["notes"].get("format") != FORMAT:
            raise InputError(
                f"an earlier release began the fit in {self.folder}: finish it with that release, "
                "or start again with --overwrite"
            )
        self.notes, self.history = info["notes"], info["history"]
        self._origin -= info["elapsed"]

    def checkpoint(self, running: Callable[[], Tensors] = dict) -> None:
        """Writes a checkpoint if one is due. `running` gives the current stage's tensors."""
        start = self.elapsed()
        if self.folder is None or rank() > 0 or start < self._next_save:
            return
        info = {"notes": self.notes, "history": self.history, "elapsed": start}
        with replacing(self.folder) as scratch:
            dump_tensors(scratch / CHECKPOINT, self.tensors | running(), info)
        self._saves += 1
        self._next_save = start + max(CHECKPOINT_SECONDS, 10 * (self.elapsed() - start))

    def log(self, **entry: Any) -> None:
        self.history.append({"seconds": round(self.elapsed(), 2), **entry})
        if self.folder is not None and rank() == 0:
            with replacing(self.folder) as scratch:
                dump_lines(scratch / LOG, self.history)
        if self._show is not None and not Console(stderr=True).is_terminal:
            Console(stderr=True).print(f"{self.elapsed():.0f} s  {self._status()}", markup=False)
        if self.callback is not None:
            stop = rank() == 0 and self.callback(dict(self.history[-1]))
            if agree(bool(stop)):
                self.notes["stopped"] = True

    def _status(self) -> str:
        scored = [entry for entry in self.history if entry.get("mrr") is not None]
        return f"{scored[-1]['stage']} validation MRR {scored[-1]['mrr']:.3f}" if scored else ""

    def advance(self, stage: str, fraction: float) -> None:
        if self._show is not None:
            self._show(stage, fraction)

    @contextmanager
    def showing(self, enabled: bool, seconds: float | None) -> Iterator[None]:
        """Shows a bar for a fit of `seconds`, or for each stage in turn if that is None."""
        if not enabled or rank() > 0:
            yield
            return
        console = Console(stderr=True)
        columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[text]}")
        with Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        ) as progress:
            task = progress.add_task("starting", total=1.0, text="")
            starts: dict[str, tuple[float, float]] = {}

            def show(stage: str, fraction: float) -> None:
                now = self.elapsed()
                if seconds is None:
                    began, done = starts.setdefault(stage, (now, fraction))
                    left = (now - began) * (1 - fraction) / max(fraction - done, 1e-9)
                else:
                    fraction, left = now / seconds, max(seconds - now, 0)
                text = f"{left // 60:.0f}:{int(left % 60):02} left  {self._status()}"
                progress.update(task, description=stage, completed=fraction, text=text)

            self._show = show
            try:
                yield
            finally:
                self._show = None
