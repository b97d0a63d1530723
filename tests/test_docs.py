"""The examples in docs/ run as written."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import samples
import torch
from conftest import ROOT
from forked import train_on_ranks

import hoplight
from hoplight import cli


def run_page(page, monkeypatch):
    """Save each Python block under the name on its first line, and run the scripts and the shell blocks."""
    monkeypatch.syspath_prepend(Path.cwd())
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        if language == "python":
            (path := Path(block.split()[1])).write_text(block)
            sys.modules.pop(path.stem, None)
            runpy.run_path(path)
        else:
            for line in block.splitlines():
                cli.main(shlex.split(line)[1:])


@pytest.mark.parametrize(
    ("page", "made"),
    [
        ("training.md", "logs/*/result.json"),
        ("data.md", "predictions.csv"),
        ("links.md", "best_links.csv"),
        ("evaluating.md", "table/summary.tex"),
        ("sharing.md", "averaged.csv"),
        ("explaining.md", "classifier/explain/item-3.pdf"),
    ],
)
def test_page(page, made, monkeypatch):
    samples.tables()
    samples.molecules()
    samples.write_rows("pairs.csv", samples.rows()[1][:5])
    run_page(page, monkeypatch)
    assert list(Path().glob(made))


def test_new_layers_and_data_work_in_every_mode(monkeypatch):
    graph = samples.communities(classes=2)
    content = {"features": graph.x.tolist(), "edges": graph.edge_index.T.tolist(), "labels": graph.y.tolist()}
    Path("friends.json").write_text(json.dumps(content))
    samples.npz()
    run_page("extending.md", monkeypatch)
    assert len(list(Path("logs").glob("*/result.json"))) == 12
    flags = ["--data=my_data.Friends", "--trainer.max_epochs=3", "--model.dropout=0", "--trainer.precision=64"]
    for layer in "my_layer.MySAGE", "my_max.MaxDifference", "my_attention.AttendAndMax":
        own = [*flags, f"--model={layer}", "--trainer.accelerator=cpu"]
        one, sampled = (hoplight.train(own, more) for more in ([], ["--data.fanout=[-1,-1,-1]"]))
        train_on_ranks(2, *own)
        for other in sampled, json.loads(Path("many/result.json").read_text()):
            assert other["metrics"] == pytest.approx(one["metrics"], rel=1e-6)
        assert hoplight.load("many")(graph.x.double(), graph.edge_index).shape == torch.Size([60, 2])
        shutil.rmtree("many")


NOTEBOOK = """
import hoplight, torch

torch.set_num_threads(3)
short = {"trainer.max_epochs": 2, "trainer.logger": False}
best = hoplight.tune(model=MySAGE, trials=2, **short)
for rows in {"model": ["gcn", MySAGE]}, {"experiment": best}:
    print("rows:", *hoplight.evaluate(folds=2, **rows, **short).query("parameters > 99")["model"])
print("threads:", torch.get_num_threads())
hoplight.train(model=MySAGE, gpus=2, trainer={"accelerator": "cpu"})
"""


@pytest.mark.slow
def test_a_layer_without_a_file_is_compared_and_tuned():
    layer = re.search(r"# my_layer.py\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[1]
    done = subprocess.run([sys.executable, "-"], input=layer + NOTEBOOK, capture_output=True, text=True)
    assert all(f"{line}\n" in done.stdout for line in ("rows: gcn MySAGE", "rows: best", "threads: 3")), done.stderr
    assert "UserError: Other ranks cannot see classes defined in this script" in done.stderr


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
