"""What can be known of the GPU path without a GPU, and the same training modes on a real one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import samples
import torch
from conftest import ROOT
from modes import COMMON, ONE_RANK, TWO_RANKS

COMPILE_KERNELS = """
import itertools, torch, triton
from triton.backends.compiler import GPUTarget
from hoplight.engine.ops import gpu
from hoplight.engine.ops.sparse import Sparsity

class Driver:
    get_current_device = get_current_stream = lambda *_: 0
    get_current_target = lambda _: GPUTarget("cuda", 80, 32)

class CompileOnly:
    def __init__(self, name, kernel):
        self.name, self.kernel = name, kernel

    def __getitem__(self, grid):
        return lambda *args: print(self.name, bool(self.kernel.warmup(*args, grid=grid).asm["cubin"]))

triton.runtime.driver.set_active(Driver())
for name, kernel in list(vars(gpu).items()):
    if isinstance(kernel, triton.JITFunction):
        print(name, "exists")
        setattr(gpu, name, CompileOnly(name, kernel))
sparsity = Sparsity(torch.tensor([0, 2, 3]), torch.tensor([0, 1, 1]), 2)
for dtype in torch.float32, torch.float64:
    x, weights = torch.ones(2, 2, 5, dtype=dtype), torch.ones(3, 2, dtype=dtype)
    gpu.spmm_heads(sparsity, weights, x)
    gpu.spmm_heads_backward(sparsity, weights, x, x)
"""


def test_every_kernel_compiles_for_a_gpu(tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", COMPILE_KERNELS], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert lines and all(line.replace("exists", "True") in lines for line in lines) and "False" not in done.stdout


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch allows one kind of accelerator")
def test_no_training_step_waits_for_a_second_device():
    done = subprocess.run([sys.executable, ROOT / "tests/on_second_device.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(Path("found.json").read_text())
    assert found.keys() == {*ONE_RANK, *TWO_RANKS}
    for name, mode in found.items():
        lists_edges = name in ("graphs, attention", "graphs, PyG's layer")  # That waits twice for many batches.
        assert sum(mode["waits"].values()) == (2 if lists_edges else 0), (name, mode["waits"])
    on_the_cpu = samples.train(*COMMON, *ONE_RANK["sampled"])["metrics"]["test/loss"]
    assert found["sampled"]["loss"] == pytest.approx(on_the_cpu, rel=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("triton", [False, True])
@pytest.mark.parametrize("mode", ONE_RANK)
def test_a_gpu_trains_as_the_cpu_does(mode, triton):
    samples.npz()
    flags = [*COMMON, *ONE_RANK[mode], "--trainer.precision=64", f"--triton={triton}"]
    on_gpu, on_cpu = (samples.train(*flags, gpus=gpus) for gpus in (1, 0))
    assert "cpu" not in on_gpu["provenance"]["device"]
    assert on_gpu["metrics"]["test/loss"] == pytest.approx(on_cpu["metrics"]["test/loss"], rel=1e-5)
