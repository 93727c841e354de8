"""A second device for machines that have none.

A tensor on the device "standin" holds CPU data. As CUDA does, it refuses `.numpy()`, CPU
generators and CPU operands, except 0-dim ones of pointwise operations and the indices of `x[i]`.
It also refuses an operator for which torch's own table lists a CPU kernel and no CUDA one.

It cannot detect: dtypes or shapes that a CUDA kernel lacks, rounding and races in parallel sums,
cuSPARSE and cuDNN, memory, speed, NCCL, a second GPU, or any branch for `device.type == "cuda"`.
Importing it registers torch's one PrivateUse1 backend for good, so give it a process of its own.
"""

import re
import sys
import traceback
from collections import Counter
from contextlib import nullcontext, suppress
from functools import cache, partial
from pathlib import Path

import torch
import torchgen
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
DEVICE, CPU = torch.device("standin:0"), torch.device("cpu")

FACTORIES = (
    *("empty.memory_format", "empty_strided", "zeros", "ones", "full", "scalar_tensor"),
    *("arange", "arange.start", "arange.start_step", "linspace", "logspace"),
    *("rand", "rand.generator", "randn", "randn.generator", "randperm", "randperm.generator"),
    *("randint", "randint.low", "randint.generator", "randint.low_generator"),
)
INDEXING = {"index", "index_put", "_index_put_impl"}
TAKE_CPU_SCALARS = {"fill", "masked_fill", "index_fill", "floor_divide", *INDEXING}
# The host waits for these: it needs a value, or the size of the result.
WAITING = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_consecutive", "repeat_interleave", "_linalg_eigh"),
}

waits: Counter[tuple[str, str]] = Counter()
operators: Counter[str] = Counter()


class StandIn(torch.Tensor):
    """A tensor that reports `DEVICE` and keeps its values in `held`, on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        dense = held.layout == torch.strided
        layout = (
            {"strides": held.stride(), "storage_offset": held.storage_offset()} if dense else {}
        )
        self = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )
        self.held = held
        return self

    @property
    def is_sparse(self):
        return self.held.is_sparse

    def values(self):
        return StandIn(self.held.values())

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a standin tensor to numpy; use Tensor.cpu() first")
        return self.detach().cpu().numpy()

    def __format__(self, spec):
        return format(self.detach().cpu(), spec)

    def __repr__(self):
        return f"StandIn({self.held})"

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            return op.decompose(*args, **kwargs or {})  # inference mode leaves these whole
        return run_on_cpu(op, *args, **kwargs or {})


@cache
def cpu_only_operators():
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = table.read_text(encoding="utf-8").split("\n- func: ")[1:]
    kernels = {e.split("(")[0]: " ".join(re.findall(r"^ {4}([\w, ]+):", e, re.M)) for e in entries}
    return {
        name
        for name, keys in kernels.items()
        if re.search(r"\bCPU\b", keys) and not re.search(r"\b(CUDA|Composite)", keys)
    }


def check(op, name, args, kwargs):
    """Raises where CUDA would."""
    if op.name().removeprefix("aten::") in cpu_only_operators():
        raise NotImplementedError(f"{op} has no CUDA kernel")
    if any(isinstance(value, torch.Generator) for value in tree_leaves((args, kwargs))):
        raise RuntimeError(f"{op}: expected a generator on {DEVICE}, but found one on the CPU")
    if name == "copy":
        return
    if name in INDEXING:
        args = (args[0], *args[2:])
    scalars = torch.Tag.pointwise in op.tags or name in TAKE_CPU_SCALARS
    written = args[0] if op._schema.is_mutable and not kwargs.keys() & {"out"} else None
    for value in tree_leaves((args, kwargs)):
        on_cpu = isinstance(value, torch.Tensor) and not isinstance(value, StandIn)
        if on_cpu and (value.dim() or not scalars or value is written):
            raise RuntimeError(f"{op}: expected all tensors on one device, found {DEVICE} and cpu")


def record(op, name, args, leaves_device):
    """Counts the operator and, if the host would wait for it, the line that called it."""
    operators[name] += not op.is_view
    indices = [i for i in args[1] if i is not None] if name in INDEXING else []
    crosses = leaves_device or (name == "copy" and type(args[0]) is not type(args[1]))
    if crosses or any(not isinstance(index, StandIn) for index in indices):
        kind = "copy between devices"
    elif any(index.dtype == torch.bool for index in indices):
        kind = "boolean mask"
    elif name in WAITING:
        kind = name
    else:
        return
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    frame = next((f for f in frames if f.f_globals["__name__"].startswith("torch_mhr")), None)
    waits[kind, f"{frame.f_globals['__name__']}:{frame.f_lineno}" if frame else "?"] += 1


def run_on_cpu(op, *args, **kwargs):
    name = op.overloadpacket.__name__.removesuffix("_")
    leaves_device = kwargs.get("device") == CPU
    check(op, name, args, kwargs)
    record(op, name, args, leaves_device)
    if name == "copy" and isinstance(args[1], StandIn) and args[1].is_sparse:
        args[0].held = args[1].held.clone()  # autograd takes a sparse gradient for a dense one
        return args[0]
    if kwargs.get("device") is not None:
        kwargs["device"] = CPU
    if name == "_to_copy":
        kwargs.pop("layout", None)
    given = {id(t.held): t for t in tree_leaves((args, kwargs)) if isinstance(t, StandIn)}
    plain_args, plain_kwargs = tree_map_only(StandIn, lambda t: t.held, (args, kwargs))
    result = op(*plain_args, **plain_kwargs)
    if leaves_device or (name == "copy" and not isinstance(args[0], StandIn)):
        return result

    def wrap(held):
        if op._schema.is_mutable and id(held) in given:
            return given[id(held)]
        with torch.inference_mode(args[0].is_inference()) if op.is_view else nullcontext():
            return StandIn(held)

    return tree_map_only(torch.Tensor, wrap, result)


def copy_from(source, target, non_blocking=False):
    return run_on_cpu(torch.ops.aten.copy_.default, target, source)


library = torch.library.Library("aten", "IMPL")
library.impl("_copy_from", copy_from, "PrivateUse1")
for factory in FACTORIES:
    packet, _, overload = factory.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
    library.impl(factory, partial(run_on_cpu, operator), "PrivateUse1")


def check_the_stand_in():
    """It must refuse these, or a pass would mean nothing."""
    here, there = torch.ones(3, device=DEVICE), torch.ones(3)
    index = torch.tensor([0], device=DEVICE)
    assert (here[index.cpu()] + torch.tensor(1.0)).tolist() == [2.0]
    mistakes = (
        lambda: here + there,
        lambda: there[index],
        lambda: here.index_select(0, index.cpu()),
        lambda: torch.stack([here[0], there[0]]),
        lambda: torch.zeros(()).add_(here[0]),
        lambda: torch.isin(here, there),
        lambda: torch.randperm(3, device=DEVICE, generator=torch.Generator()),
        lambda: torch.histogram(here),
        lambda: here.numpy(),
    )
    for number, mistake in enumerate(mistakes):
        with suppress(RuntimeError, TypeError):
            mistake()
            raise AssertionError(f"mistake {number} was allowed")
