"""Grids, and what goes into a paper."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples

import hoplight
from hoplight.cli.commands import evaluate
from hoplight.cli.grid import take_grid
from hoplight.messages import UserError
from hoplight.tasks.metrics import METRICS
from hoplight.training.figures import curves
from hoplight.workflows import report

QUICK = ["--trainer.max_epochs=1", "--workers=1", "--trainer.logger=false", "--folds=2", "--out=table"]


def finished():
    return {path: path.stat().st_mtime_ns for path in Path("table").glob("*/gcn*/*/result.json")}


def test_a_grid_grows_without_training_anything_twice():
    flags = [*QUICK, "--data=npz", "--model=gcn", "--grid=model.num_layers=1,2"]
    evaluate([*flags, f"--data.path={samples.npz('friends.npz')}"])
    before = finished()
    summary = evaluate([*flags, f"--data.path={samples.npz('renamed.npz')}", "--grid=model.residual=false,true"])
    assert len(before) == 4 and len(finished()) == 8 and before.items() <= finished().items()

    runs = pd.read_csv("table/runs.csv").query("model == 'gcn'")
    assert set(runs["data"]) == {"renamed"} and summary["baseline"].tolist() == [False] * 4 + [True] * 3
    hashes = set()
    for _, run in runs.iterrows():
        checkpoint = samples.last(Path("table", run["folder"]))
        trained = checkpoint["hyper_parameters"]["model_args"]
        assert (trained["num_layers"], trained["residual"]) == (run["model.num_layers"], run["model.residual"])
        hashes.add((run["fold"], checkpoint["hashes"]["split_hash"]))
    assert len(hashes) == 2
    means = runs.groupby(["model.num_layers", "model.residual"])["test"].mean()
    assert summary["mean"][:4].tolist() == pytest.approx(means.tolist())
    assert Path("table/summary.pdf").read_bytes().startswith(b"%PDF")


def test_grid_values_are_split_outside_brackets():
    grid, others = take_grid([("grid", "model.head=[32, 16],null,[]"), ("grid", "a='x,y',1e-3"), ("b", "1")])
    assert [row["model.head"] for row in grid[::2]] == ["[32, 16]", "null", "[]"]
    assert [row["a"] for row in grid[:2]] == ["x,y", "1e-3"] and others == [("b", "1")]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--grid=model.lr"], "as in model.num_layers"),
        (["--grid=model.lr=1,2", "--model.lr=3"], "given again"),
        (["--grid=seed_everything=1,2"], "--seeds"),
        (["--grid=model.num_layer=1,2"], "num_layers"),
        (["--grid=model.lr=0.1,0.10"], "would share"),
    ],
)
def test_a_wrong_grid_trains_nothing(flags, cause):
    with pytest.raises(UserError, match=cause):
        evaluate([*QUICK, *flags])
    assert not finished()


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        (["--data=smiles", "--data.path=a/BBBP.v2.csv.gz"], "BBBP.v2"),
        (["--data=ogb", "--data.path=ogbg_molesol"], "ogbg_molesol"),
        (["--data=table", "--data.edges=lastfm_asia_edges.csv"], "lastfm_asia"),
        (["--data=table", "--data.edges=airports/edges.csv"], "airports"),
        (["--data=cora", "--data.path=planetoid"], "cora"),
    ],
)
def test_data_sets_carry_their_own_names(flags, name):
    assert samples.config("--model=gcn", *flags).data_name == name


def test_the_latex_table():
    noise = np.random.default_rng(0).normal(0, 0.01, (3, 10))
    scores = {"gcn": 0.9 + noise[0], "my_net": 0.897 + noise[1], "[a] & b": 0.7 + noise[2]}
    names = ["mutag", "50% #1", *(f"a_long_name_{index}" for index in range(4))]
    fixed = {"seed": 0, "metric": "test/acc", "val": 0, "parameters": 1, "seconds": 1, "error": None}
    runs = pd.DataFrame(
        {"data": data, "model": model, "fold": fold, "test": value, "baseline": "&" in model} | fixed
        for data in names
        for model, values in scores.items()
        for fold, value in enumerate(values)
    )
    splits = dict.fromkeys(names, [{"train": range(8), "test": range(1)}] * 10)
    metrics = dict.fromkeys(names, METRICS["classes"]["acc"]) | {"50% #1": METRICS["values"]["rmse"]}
    report.write(runs, [], splits, metrics, dict.fromkeys(names, "10 folds."), Path("."))
    rows = [line.split(" & ") for line in Path("summary.tex").read_text().splitlines() if line.endswith(r"\\")]
    assert rows[0][1:3] == ["MUTAG", r"50\% \#1"] and [row[0] for row in rows[2:4]] == ["GCN", r"my\_net"]
    assert rows[2][1].startswith(r"\textbf{90.1") and rows[3][1].startswith(r"\underline{") and rows[4][1][0].isdigit()
    assert rows[4][2].startswith(r"\textbf{0.70")  # There, lower is better.
    if shutil.which("pdflatex"):
        page = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{summary}\end{document}"
        Path("paper.tex").write_text(page)
        done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True)
        assert done.returncode == 0 and "Overfull" not in done.stdout


def test_curves_mark_the_kept_epoch():
    history = [{"epoch": epoch, "val/loss": 1.0, "val/auroc": 0.5} for epoch in range(5)]
    axes = curves(history, "auroc", 3).axes[1]
    assert axes.get_ylabel() == "ROC-AUC" and list(axes.lines[-1].get_xdata()) == [3, 3]


def test_an_explanation_names_the_bonds():
    samples.write_rows("new.csv", [["id", "smiles"], ["it", "N#CC=Cc1ccccc1"]])
    samples.train("--data=smiles", f"--data.path={samples.molecules()}", "--model=gcn", out="run")
    (item,) = hoplight.explain("run", "--data.path=new.csv", item="it")
    bonds = {tuple(edge): bond for edge, bond in zip(item["edges"], item["bonds"], strict=True)}
    assert [bonds[atom, atom + 1] for atom in range(5)] == ["triple", "single", "double", "single", "aromatic"]
