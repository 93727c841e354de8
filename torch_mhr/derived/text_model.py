"""Sentence vectors from a model that the user names, and their cache on disk."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_mhr import storage
from torch_mhr.errors import InputError, is_out_of_memory
from torch_mhr.graph.triples import log
from torch_mhr.io.download import download_root
from torch_mhr.segments import locate, where

MOST_TOKENS = 64
"""Time grows with length, and a description says what a thing is at its start."""
AT_ONCE, _BATCH = 4096, 48  # texts in one file of the cache, and in one pass of the model

Progress = Callable[[int, int], None]
"""Gets how many texts have been encoded, and how many are to be."""


def text_keys(texts: Sequence[str]) -> Tensor:
    """A 64-bit hash of each text."""
    digests = (hashlib.blake2b(t.encode(errors="replace"), digest_size=8).digest() for t in texts)
    return torch.from_numpy(np.frombuffer(b"".join(digests), dtype=np.int64).copy())


class TextModel:
    """A sentence-transformers model, by its name on the hub or its folder. Its code never runs.

    Args:
        download: Whether a model that is not on this machine may be fetched.
    """

    def __init__(self, name: str, device: torch.device, download: bool = True) -> None:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise InputError("a text model needs: pip install 'torch-mhr[text]'") from None
        options: Any = {"trust_remote_code": False, "local_files_only": not download}
        try:
            self.model: Any = SentenceTransformer(
                str(Path(name).expanduser()) if name.startswith("~") else name,
                device=str(device),
                **options,
            )
        except Exception as error:
            if is_out_of_memory(error):
                raise
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"cannot load the text model {name!r}: {reason}") from error
        self.model.max_seq_length = min(self.model.max_seq_length or MOST_TOKENS, MOST_TOKENS)
        digest = hashlib.sha256(f"{MOST_TOKENS} {self.model}".encode())
        for value in self.model.state_dict().values():
            digest.update(value.float().cpu().contiguous().numpy().data)
        self.fingerprint = digest.hexdigest()[:24]
        capabilities: Any = getattr(torch.cpu, "get_capabilities", dict)  # an older torch lacks it
        # Three times as fast there, and far slower elsewhere.
        if device.type == "cpu" and capabilities().get("avx512_bf16"):
            self.model.bfloat16()

    def encode(self, texts: Sequence[str], progress: Progress = lambda *_: None) -> Tensor:
        """Unit vectors in float16 on the CPU, [texts, width]; zeros for an empty text."""
        keys, place = text_keys(texts).unique(return_inverse=True)
        first = torch.empty_like(keys).scatter_(0, place, torch.arange(len(place))).tolist()
        folder = download_root(None) / "vectors" / self.fingerprint
        vectors = torch.zeros(len(keys), self.model.get_embedding_dimension(), dtype=torch.half)
        missing = torch.ones_like(keys, dtype=torch.bool)
        for path in sorted(folder.glob("*.safetensors")):
            with suppress(InputError):  # what a damaged file held is encoded again
                saved = storage.read_tensors(path)[0]
                at, found = locate(keys, saved["keys"])
                vectors[at[found]], missing[at[found]] = saved["vectors"][found], False
        parts = [part for part in where(missing).split(AT_ONCE) if len(part)]
        for done, part in enumerate(parts):
            progress(done * AT_ONCE, int(missing.sum()))
            own = [texts[first[number]] for number in part.tolist()]
            options: Any = {"convert_to_tensor": True, "show_progress_bar": False}
            found = self.model.encode(own, batch_size=_BATCH, **options).float()
            vectors[part] = torch.nn.functional.normalize(found).half().cpu()
            _keep(folder, keys[part], vectors[part])
        return vectors[place] * torch.tensor(list(map(bool, texts)))[:, None]


def _keep(folder: Path, keys: Tensor, vectors: Tensor) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # a vector tells much of its text
        with storage.output(folder / f"{int(keys[0]) % 2**64:x}.safetensors") as scratch:
            storage.dump_tensors(scratch, {"keys": keys, "vectors": vectors})
    except (OSError, InputError) as error:
        log.warning("The vectors are not cached: %s", error)
