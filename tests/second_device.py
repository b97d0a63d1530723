"""A device other than the CPU, simulated on it, that has a GPU's rules and counts the times that the host waits for it.

Importing this changes torch for the whole process. It runs no CUDA kernel, no NCCL and no DDP reducer.
"""

import traceback
from collections import Counter

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

# The size of these operations' results, or the result itself, must come back to the host.
READ_BACK = {"_local_scalar_dense", "nonzero", "masked_select", "bincount", "equal", "isin"}
READ_BACK |= {"_unique2", "unique_dim", "unique_consecutive"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
waits = Counter()  # by the line of hoplight that caused them


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, *_):
        return torch.get_rng_state()

    def set_rng_state(self, *_):
        """It shares the CPU's generator."""


backend_registration._setup_privateuseone_for_python_backend("second", Backend())
torch._C._set_only_lift_cpu_tensors(True)
torch.autograd.set_multithreading_enabled(False)
DEVICE = torch.device("second", 0)


def count_wait():
    ours = [frame for frame in traceback.extract_stack() if "/hoplight/" in frame.filename]
    waits[f"{ours[-1].filename.rpartition('/hoplight/')[2]}:{ours[-1].lineno}"] += 1


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})

    def tolist(self):
        count_wait()
        return self.held.tolist()

    def __repr__(self):
        return f"OnDevice({self.held!r})"

    def __format__(self, form):
        return format(self.held, form)

    def __reduce_ex__(self, protocol):
        return self.held.detach().__reduce_ex__(protocol)


def held(value):
    return value.held if isinstance(value, OnDevice) else value


def is_on_host(value):
    return isinstance(value, torch.Tensor) and not isinstance(value, OnDevice)


def refuse_mixing(op, name, args, kwargs):
    """As CUDA does. A number from the host is allowed, and so are indices."""
    values = args[:1] + args[2:] if name in INDEXING and isinstance(args[0], OnDevice) else (args, kwargs)
    writes_to_host = op._schema.is_mutable and is_on_host(args[0])
    if writes_to_host or any(is_on_host(value) and value.dim() for value in tree_leaves(values)):
        raise RuntimeError(f"{op} has tensors on the device and on the host")


def must_wait(name, args, kwargs, from_device, to_device):
    if name == "_to_copy":
        return from_device != to_device and not (to_device and kwargs.get("non_blocking"))
    if name == "copy_":
        return is_on_host(args[0]) or is_on_host(args[1]) and not (args[2:] and args[2])
    if name in INDEXING:
        return any(is_on_host(index) or index is not None and index.dtype == torch.bool for index in args[1])
    return name in READ_BACK or name == "repeat_interleave" and kwargs.get("output_size") is None


def run(op, args, kwargs):
    name, asked = op._schema.name.partition("::")[2], kwargs.get("device")
    from_device = any(isinstance(value, OnDevice) for value in tree_leaves((args, kwargs)))
    to_device = from_device if asked is None else torch.device(asked).type == DEVICE.type
    if not (from_device or to_device):
        return op(*args, **kwargs)
    if from_device and name != "copy_":
        refuse_mixing(op, name, args, kwargs)
    if must_wait(name, args, kwargs, from_device, to_device):
        count_wait()
    on_host = kwargs | ({} if asked is None else {"device": torch.device("cpu")})
    out = op(*tree_map(held, args), **tree_map(held, on_host))
    returns = op._schema.returns
    if op._schema.is_mutable and len(returns) == 1 and returns[0].alias_info:
        return follow_shape(kwargs.get("out", args[0]), out)
    if not to_device:
        return out
    with torch.inference_mode(args[0].is_inference() if op.is_view else torch.is_inference_mode_enabled()):
        return tree_map(lambda value: OnDevice(value) if isinstance(value, torch.Tensor) else value, out)


def follow_shape(tensor, values):
    """After an operation such as resize_."""
    if isinstance(tensor, OnDevice) and (tensor.shape, tensor.stride()) != (values.shape, values.stride()):
        before = torch._C._meta_in_tls_dispatch_include()
        with torch.utils._mode_utils.no_dispatch():
            torch._C._set_meta_in_tls_dispatch_include(True)
            torch.ops.aten.as_strided_.default(tensor, values.shape, values.stride(), values.storage_offset())
            torch._C._set_meta_in_tls_dispatch_include(before)
    return tensor


class Simulation(TorchDispatchMode):
    """Catches the operations that make a tensor on the device, which have no tensor to dispatch on."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, composite = kwargs or {}, torch._C.DispatchKey.CompositeImplicitAutograd
        values = tree_leaves((args, kwargs))
        involved = any(isinstance(v, OnDevice) or isinstance(v, torch.device) and v.type == DEVICE.type for v in values)
        if involved and op.namespace == "aten" and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), composite):
            with self:
                return op._op_dk(composite, *args, **kwargs)
        return run(op, args, kwargs)


def cusparse_product(sparsity, values, x):
    assert all(isinstance(part, OnDevice) and part.is_contiguous() for part in (sparsity.ptr, sparsity.col, values))
    assert isinstance(x, OnDevice) and x.dtype == values.dtype
    with _disable_current_modes():
        shape = sparsity.num_rows, sparsity.num_cols
        return OnDevice(torch.sparse_csr_tensor(sparsity.ptr.held, sparsity.col.held, values.held, shape) @ x.held)


def like_nccl(collective):
    def call(*args, async_op=False, **kwargs):
        tensors = [value for value in tree_leaves(args) if isinstance(value, torch.Tensor)]
        assert all(isinstance(tensor, OnDevice) and tensor.is_contiguous() for tensor in tensors), "NCCL's rule"
        with _disable_current_modes(), torch.inference_mode(False), torch.no_grad():
            copies = tree_map(lambda value: held(value).clone() if isinstance(value, OnDevice) else value, args)
            collective(*copies, **kwargs)
        with torch.no_grad():
            for result, copy in zip(tree_leaves(args[0]), tree_leaves(copies[0]), strict=True):
                result.copy_(OnDevice(copy))
        return type("Finished", (), {"wait": lambda _: None})()

    return call


def on_host_only(function):
    def call(*args, device_ids=None, **kwargs):
        with _disable_current_modes(), torch.inference_mode(False):
            return function(*args, **kwargs)

    return call


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        """The CPU's would refuse this device."""


class Ranks(DDPStrategy):
    root_device = DEVICE

    def setup_distributed(self):
        self.set_world_ranks()

    def configure_ddp(self):
        """`post_backward` does its work."""

    def barrier(self, *_, **__):
        dist.barrier()

    def post_backward(self, loss):
        for weight in self.lightning_module.parameters():
            dist.all_reduce(weight.grad)
            weight.grad /= self.world_size


def trainer(**options):
    strategy = Ranks() if isinstance(options["strategy"], DDPStrategy) else SingleDeviceStrategy(DEVICE)
    return pl.Trainer(**options | {"accelerator": Accelerator(), "strategy": strategy})


def install(patch):
    """`patch` is pytest's monkeypatch."""
    patch.setattr("hoplight.training.trainer.Trainer", trainer)
    patch.setattr("hoplight.engine.ops.sparse.csr_product", cusparse_product)
    for name in "all_reduce", "all_gather", "all_to_all_single":
        patch.setattr(dist, name, like_nccl(getattr(dist, name)))
    for name in "broadcast_object_list", "barrier":
        patch.setattr(dist, name, on_host_only(getattr(dist, name)))
