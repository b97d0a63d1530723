"""A result is never stale: options, data, split and code."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
import torch
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st
from samples import train
from scipy import stats

import hoplight
from hoplight.data import assemble, splits
from hoplight.datasets.smiles import SmilesDataModule
from hoplight.fingerprints import fingerprint
from hoplight.messages import UserError
from hoplight.tasks.metrics import METRICS
from hoplight.workflows.report import summarise

QUICK = ["--trainer.max_epochs=1", "--trainer.logger=false"]
FILES = {
    "helpers.py": "SCALE = 2\ndef squash(x): return SCALE * x.tanh()\ndef unused(): return 1\n",
    "late.py": "def shift(x): return x + 1\n",
    "method.py": '''
import torch
import helpers
from hoplight.tasks import Task
CALLS = []
class Net(torch.nn.Module):
    """A docstring."""
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.lin = torch.nn.Linear(in_channels, out_channels)
    def forward(self, data):
        from late import shift
        CALLS.append(1)
        return self.lin(shift(helpers.squash(data.x)))
class Loss(Task):
    def loss(self, out, batch): return 3 * super().loss(out, batch)
def mark(data): return data.update({"x": data.x + 5})
''',
}
MINE = ["--model=method.Net", "--task=method.Loss", "--data.pre_transform=method.mark", *QUICK]


@pytest.fixture
def edit(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        for name, text in FILES.items():
            Path(name).write_text(text.replace(old, new) if old else text)
            sys.modules.pop(name[:-3], None)
        importlib.invalidate_caches()

    write()
    return write


COMMANDS = {
    "train": lambda *more: train(*MINE, "--out=out", *more),
    "evaluate": lambda *more: samples.commands.evaluate([*MINE, "--out=out", "--folds=1", "--workers=1", *more]),
    "tune": lambda *more: samples.commands.tune([*MINE, "--out=out", "--trials=1", "--workers=1", *more]),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_an_edit_is_refused_by_file_and_a_comment_is_not(edit, command):
    run = COMMANDS[command]
    run()
    for old, new in (
        ("A docstring.", "Other words."),
        ("CALLS = []", "# A comment.\n\nCALLS = []"),
        ("return 1", "return 2"),
    ):
        edit(old, new)
        run()
    for old, new, file in [
        ("SCALE = 2", "SCALE = 3", "helpers"),
        ("tanh", "relu", "helpers"),
        ("x + 1", "x + 2", "late"),
        ("3 *", "4 *", "method"),
        ("+ 5", "+ 6", "method"),
    ]:
        edit(old, new)
        with pytest.raises(UserError, match=rf"edited .* in \S*/{file}.py\. .*--allow_edits"):
            run()
    run("--allow_edits")


def test_code_that_was_edited_but_not_loaded_again_is_not_mistaken_for_the_edit(edit):
    loaded = importlib.import_module("helpers")
    Path("helpers.py").write_text(FILES["helpers.py"].replace("tanh", "relu"))
    stale = fingerprint(loaded.squash)
    assert stale != fingerprint(importlib.reload(loaded).squash)


@pytest.mark.slow
def test_an_edit_to_a_forks_own_files_is_noticed():
    shutil.copytree(ROOT / "src", "src", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "configs", "configs")
    command = [sys.executable, "src/train.py", *QUICK, "--out=run"]
    subprocess.run(command, check=True, capture_output=True)
    for name, old, new in [
        ("models/gcn.py", "plus=self.bias", "plus=2 * self.bias"),
        ("models/gat.py", "0.2", "0.3"),
        ("tasks/objectives.py", "F.cross_entropy(out, y)", "F.cross_entropy(out, y, label_smoothing=0.1)"),
    ]:
        path = Path("src/hoplight", name)
        path.write_text(path.read_text().replace(old, new))
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert [name for name in ("gcn.py", "gat.py", "objectives.py", "stack.py") if name in said] == [
        "gcn.py",
        "objectives.py",
    ]


def test_predict_checks_what_the_model_does_and_not_its_text(edit):
    train(*MINE, out="run")
    before = hoplight.predict("run")
    for old, new in ("SCALE * x.tanh()", "torch.tanh(x) * 2.0\nimport torch"), ("3 *", "4 *"):
        edit(old, new)
        pd.testing.assert_frame_equal(hoplight.predict("run"), before)
    for old, new, message in ("tanh", "relu", "what it computes"), ("+ 5", "+ 6", "its pre_transform"):
        edit(old, new)
        for opens in hoplight.predict, hoplight.load:
            with pytest.raises(UserError, match=message):
                opens("run")
    assert len(hoplight.predict("run", allow_edits=True)) == 188


def test_a_run_without_a_last_checkpoint_notices_new_data():
    flags = ["--data=npz", f"--data.path={samples.npz()}", "--model.propagation=labels", "--trainer.max_epochs=0"]
    train(*flags, out="run")
    samples.npz(graph=samples.communities(seed=1))
    with pytest.raises(UserError, match="data has changed"):
        train(*flags, out="run")


def test_a_change_to_the_splitting_rules_strands_nothing(monkeypatch, capsys):
    def run_all(count):
        shared = [*QUICK, "--workers=1"]
        samples.commands.evaluate([*shared, "--folds=2", f"--seeds={count}", "--out=table"])
        samples.commands.tune([*shared, f"--trials={count}", "--out=study"])
        train(*QUICK, f"--trainer.max_epochs={count}", out="run")
        return [
            Path(folder, "splits.npz").read_bytes()
            for folder in ("run", f"table/mutag/gcn/fold1-seed{count - 1}", f"study/trials/{count - 1}")
        ]

    before, rule = run_all(1), np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed: rule([7, *seed]))
    assert (
        train(*QUICK)["provenance"]["split_hash"]
        != train(*QUICK, "--trainer.max_epochs=1", out="run")["provenance"]["split_hash"]
    )
    assert run_all(2) == before
    capsys.readouterr()
    hoplight.predict("run")
    assert "test/acc" in capsys.readouterr().out


@given(st.lists(st.integers(25, 110), min_size=1, max_size=2), st.integers(0, 99))
def test_large_groups_leave_the_shares_near_80_10_10(large, seed):
    sizes = torch.tensor([*large, *np.random.default_rng(seed).integers(1, 4, 60)])
    groups = torch.repeat_interleave(sizes)
    y = torch.arange(len(groups)) % 2
    dataset = assemble("toy", torch.zeros(2, 0), len(y), y, ["a", "b"], groups=groups)
    for fold in range(10):
        parts = splits.split(dataset, 10, fold, seed)
        assert all(0.065 < len(parts[stage]) / len(y) < 0.135 for stage in ("val", "test"))
        assert sum(len(groups[items].unique()) for items in parts.values()) == len(sizes)


def test_esols_folds_are_even(real):
    dataset = SmilesDataModule(str(real / "smiles/delaney-processed.csv"), target=-2).dataset
    folds = [splits.split(dataset, 10, fold, 0) for fold in range(10)]
    assert all(100 <= len(parts[stage]) <= 125 for parts in folds for stage in ("val", "test"))
    assert len({tuple(parts["test"].tolist()) for parts in folds}) == 10


def test_unequal_folds_count_by_their_items():
    sizes, scores = np.array([10, 40, 20, 30]), np.array([[0.9, 0.5, 0.7, 0.8], [0.6, 0.5, 0.4, 0.7]])
    lines = [
        {
            "data": "d",
            "model": model,
            "fold": fold,
            "seed": 0,
            "metric": "test/acc",
            "test": score,
            "val": 0,
            "error": None,
        }
        | {"parameters": 0, "seconds": 0, "baseline": False}
        for model, row in zip("ab", scores, strict=True)
        for fold, score in enumerate(row)
    ]
    folds = [{"test": range(size), "train": range(200)} for size in sizes]
    summary = summarise(pd.DataFrame(lines), [], {"d": folds}, {"d": METRICS["classes"]["acc"]})
    assert summary["mean"].tolist() == pytest.approx(scores @ sizes / 100)
    share, differences = sizes / 100, scores[1] - scores[0]
    variance = share @ (differences - share @ differences) ** 2 / (1 - share @ share)
    half = stats.t.ppf(0.975, 1 / (share @ share) - 1) * (variance * (share @ share + 25 / 200)) ** 0.5
    assert summary["high"][1] - summary["difference"][1] == pytest.approx(half)
