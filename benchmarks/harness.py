"""Runs a command, measures it, and keeps the figures with the hardware and versions behind them."""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results"
HOPLIGHT = [sys.executable, "-m", "hoplight"]


def measure(command, cache=None, **env):
    """Wall and CPU seconds, the peak resident gigabytes of the largest process, and the output.

    `cache` holds every cache.
    """
    caches = {
        name: str(cache / name) for name in ("HOPLIGHT_CACHE", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR") if cache
    }
    path = os.pathsep.join([str(HERE), str(HERE.parent / "src"), *filter(None, [os.environ.get("PYTHONPATH")])])
    limit = int(0.9 * psutil.virtual_memory().total)  # fail cleanly rather than wake the kernel's killer
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONPATH": path, **caches, **env},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        text = output.read()
    if status:
        raise RuntimeError(text.strip()[-300:])
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return {"seconds": seconds, "cpu_seconds": cpu_seconds, "gb": usage.ru_maxrss * 1024 / 1e9, "output": text}


def last_json(run):
    return json.loads([line for line in run["output"].splitlines() if line.startswith("{")][-1])


def epoch_ends(folder):
    """When each epoch ended, by TensorBoard's clock, so that checkpoints and logging are in the differences."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return [event.wall_time for event in EventAccumulator(str(folder), {"scalars": 0}).Reload().Scalars("val/loss")]


def per_epoch(ends):
    """The mean after the first quarter of the epochs, which warm up."""
    ends = ends[max(0, len(ends) // 4 - 1) :]
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    probe = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else 'no GPU')"
    gpu = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout.strip()
    versions = ", ".join(
        f"{name} {metadata.version(name)}" for name in ("torch", "torch-geometric", "pytorch-lightning", "numba")
    )
    return f"{cpu}, {os.cpu_count()} cores, {gpu}; Python {platform.python_version()}, {versions}"


def options(description, parts):
    """The flags that the benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data-folder", type=Path, required=True, help="laid out as in docs/benchmarks.md")
    parser.add_argument("--arxiv", type=Path, help="arxiv.zip, for the parts that use it")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    return parser.parse_args()


def record(name, section, rows):
    """Replace one section of results/NAME.json, and write results/NAME.md from all of them."""
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / f"{name}.json"
    sections = json.loads(path.read_text()) if path.exists() else {}
    rows = [{key: float(f"{v:.4g}") if isinstance(v, float) else v for key, v in row.items()} for row in rows]
    sections[section] = {"machine": machine(), "rows": rows}
    path.write_text(json.dumps(sections, indent=1) + "\n")
    lines, previous = (
        [f"# Results of `benchmarks/{name}.py`", "", "Method: [docs/benchmarks.md](../../docs/benchmarks.md)."],
        None,
    )
    for title, content in sections.items():
        if content["machine"] != previous:
            lines += ["", f"Measured on: {(previous := content['machine'])}."]
        lines += ["", f"## {title}", "", *table(content["rows"])]
    path.with_suffix(".md").write_text("\n".join(lines) + "\n")
    print(section, *table(rows), sep="\n", flush=True)
    return sections


def table(rows):
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [
        [f"{v:.3g}" if isinstance(v := row.get(key, ""), float) and abs(v) < 1000 else str(v) for key in columns]
        for row in rows
    ]
    return ["| " + " | ".join(line) + " |" for line in [columns, ["---"] * len(columns), *cells]]
