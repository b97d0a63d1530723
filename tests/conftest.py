import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # must be set before Triton is imported
os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side
torch.set_num_threads(1)

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch, request):
    """Every test works in an empty folder, with a cache of its own."""
    if "curves" not in request.keywords:  # Drawing them takes longer than most tests' runs.
        monkeypatch.setattr("hoplight.run.save_figure", lambda *_: None)
        monkeypatch.setattr("hoplight.run.curves", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOPLIGHT_CACHE", str(tmp_path / "cache"))
    for name in "PL_GLOBAL_SEED", "MASTER_PORT":  # An earlier run in this process may have set them.
        monkeypatch.delenv(name, raising=False)
    torch.manual_seed(0)


@pytest.fixture
def real():
    """The folder of public data sets."""
    folder = Path(os.environ.get("HOPLIGHT_TEST_DATA") or "/nonexistent")
    if not folder.is_dir():
        pytest.skip("HOPLIGHT_TEST_DATA names no folder")
    return folder


@pytest.fixture
def start():
    """Start the real command in a process of its own."""
    started = []

    def run(*args, env=None, launcher=()):
        command = [sys.executable, *launcher, "-m", "hoplight", *map(str, args)]
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), **(env or {})}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env=environment, start_new_session=True, **pipes))
        return started[-1]

    yield run
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, 9)
        process.communicate()
