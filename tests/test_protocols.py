"""evaluate, tune, and the steps that propagate labels."""

import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
import torch
import yaml
from scipy import stats
from torch_geometric.nn.models import CorrectAndSmooth, LabelPropagation

import hoplight
from hoplight.cli.commands import evaluate, tune
from hoplight.cli.flags import to_args
from hoplight.datasets.npz import NpzDataModule
from hoplight.messages import UserError
from hoplight.workflows import formats
from hoplight.workflows.paper_table import escape
from hoplight.workflows.report import paired
from hoplight.workflows.study import Study

QUICK = ["--trainer.max_epochs=3", "--workers=1", "--trainer.logger=false"]
SECOND_TASK = {
    "SLURM_NTASKS": "2",
    "SLURM_JOB_NAME": "j",
    "SLURM_PROCID": "1",
    "SLURM_NODEID": "1",
    "SLURM_LOCALID": "0",
}
NODES = ["--data=npz", "--data.path=graph.npz"]


def given_split(flip=False):
    graph, position = samples.communities(), torch.arange(60)
    y = torch.where(position >= 45, (graph.y + flip) % 3, graph.y)
    samples.npz(y=y, train_mask=position < 30, val_mask=(position >= 30) & (position < 45), test_mask=position >= 45)


@pytest.mark.slow
def test_two_machines_fill_one_table_and_a_killed_one_loses_nothing(start):
    flags = ["--model=gcn,gin", "--folds=3", "--seeds=2", "--trainer.max_epochs=8", "--out=table"]
    doomed, other = start("evaluate", *flags, "--workers=1"), start("evaluate", *flags, "--workers=2", env=SECOND_TASK)
    while not list(Path("table").glob("*/*/*/result.json")) and other.poll() is None:
        time.sleep(0.05)
    doomed.kill()
    assert other.communicate(timeout=300)[1] == ""
    results = {path: path.stat().st_mtime_ns for path in Path("table").glob("*/g*/*/result.json")}
    summary = evaluate([*flags, "--workers=1"]).set_index("model")
    assert len(results) == 12 and all(path.stat().st_mtime_ns == then for path, then in results.items())
    assert list(pd.read_csv("table/summary.csv").columns[:6]) == ["data", "model", "metric", "mean", "std", "runs"]
    assert summary["runs"].to_dict() == {"gcn": 6, "gin": 6, "linear, no edges": 3, "majority": 3}
    runs = [json.loads(path.read_text()) for path in results if "gin" in path.parts]
    scores = [run["metrics"]["test/acc"] for run in runs]
    assert summary.loc["gin", ["mean", "std"]].tolist() == pytest.approx([np.mean(scores), np.std(scores, ddof=1)])
    assert (
        summary.loc["majority", "mean"] == pytest.approx(125 / 188, abs=0.001)
        and summary.loc["linear, no edges", "mean"] > 0.8
    )
    assert len({json.loads(path.read_text())["provenance"]["split_hash"] for path in results}) == 3
    folds = json.loads(Path("table/mutag/splits.json").read_text())
    assert sorted(item for fold in folds for item in fold["test"]) == list(range(188))
    assert len(hoplight.predict("table/mutag/gin/fold2-seed1")) == 188
    with pytest.raises(UserError, match="model.lr"):
        evaluate([*flags, "--model.lr=0.5"])


def test_a_failed_run_shows_as_failed():
    with pytest.raises(UserError, match="2 run.s. failed.*nan"):
        evaluate([*QUICK, "--folds=2", "--model.lr=1e30", "--out=table"])
    assert "0, 2 FAILED" in Path("table/summary.md").read_text()
    assert pd.read_csv("table/summary.csv")["failed"].tolist() == [2, 0, 0]


@pytest.mark.parametrize("command", [tune, evaluate])
def test_a_folder_refuses_another_split_and_stays_as_it_was(command):
    def contents():
        return {path: path.read_bytes() for path in Path("out").rglob("*.[jy]*")}

    given_split()
    flags = [*NODES, *QUICK, "--out=out", "--trials=1"]
    command(flags)
    before, position = contents(), torch.arange(60)
    samples.npz(train_mask=position < 30, val_mask=position >= 45, test_mask=(position >= 30) & (position < 45))
    with pytest.raises(UserError, match="split"):
        command(flags)
    assert contents() == before and before


def test_paired_intervals():
    a, b = (pd.DataFrame({"fold": range(10), "seed": 0, "test": torch.rand(10).numpy()}) for _ in range(2))
    plain = stats.ttest_rel(a["test"], b["test"]).confidence_interval()
    mean, half = paired(a, b, 0, pd.Series([1.0] * 10))
    assert (mean - half, mean + half) == pytest.approx(tuple(plain), rel=1e-4)
    assert paired(a, b, 1 / 8, pd.Series([1.0] * 10))[1] == pytest.approx(half * (1 + 10 / 8) ** 0.5)


def test_names_stay_text_in_latex_and_markdown():
    assert escape(r"a_b & 5% \input{x}") == r"a\_b \& 5\% \textbackslash{}input\{x\}"
    assert r"a\|b" in formats.markdown([["name"], ["a|b"]])


def test_a_search_never_sees_the_test_labels_and_resumes():
    studies = []
    for flip in False, True:
        given_split(flip)
        flags = [*NODES, *QUICK, f"--out=study{flip}"]
        if flip:
            tune([*flags, "--trials=2"])
            Study(Path("studyTrue"), None, {}, 0).open().ask()  # as if killed in a trial
        best = yaml.safe_load(tune([*flags, "--trials=4"]).read_text())
        trials = Study(Path(f"study{flip}"), None, {}, 0).open().trials
        studies.append((best, [(trial.params, trial.value) for trial in trials if trial.state.name == "COMPLETE"]))
    assert studies[0] == studies[1] and len(studies[0][1]) == 4
    rerun = samples.train("--config=studyTrue/best.yaml", "--trainer.max_epochs=3")
    assert rerun["metrics"]["val/acc"] == pytest.approx(max(value for _, value in studies[0][1]), abs=1e-4)


@pytest.mark.slow
def test_bad_trials_are_pruned_or_fail_and_the_search_goes_on():
    given_split()
    Path("space.yaml").write_text("model.lr: [0.03, 0.0, 1.0e+30]\nmodel.hidden_channels: [[8, 8], 8]")
    options = {"search": "space.yaml", "trainer": {"max_epochs": 20}, "out": "study"}
    hoplight.tune(NODES, **options, trials=2, workers=2)
    study = Study(Path("study"), None, {}, 0).open()
    for lr in [*["0.03"] * 5, "1e+30", "0.0"]:
        study.enqueue_trial({"model.lr": lr, "model.hidden_channels": "[8, 8]"})
    best = tune([*NODES, *to_args(options), "--trials=9", "--workers=1"])
    assert [trial.state.name for trial in study.trials[7:]] == ["FAIL", "PRUNED"]
    assert yaml.safe_load(best.read_text())["model"]["lr"] in (0.01, 0.03)


def test_nested_search_uses_each_folds_own_study():
    evaluate([*QUICK, "--folds=2", "--trials=3", "--out=table"])
    for fold in range(2):
        best = Study(Path(f"table/mutag/gcn/fold{fold}-search"), None, {}, 0).best()
        trial, final = (
            yaml.safe_load(Path("table/mutag/gcn", name, "config.yaml").read_text())
            for name in (f"fold{fold}-search/trials/{best.number}", f"fold{fold}-seed0")
        )
        assert trial == final and final["data"]["fold"] == fold


@pytest.mark.parametrize("method", ["labels", "correct_and_smooth"])
def test_propagation_is_pygs_and_reads_training_labels_only(method):
    frames = []
    for flip in True, False:
        given_split(flip)
        result = samples.train(*NODES, *to_args({"model": "gcn", "model.propagation": method, "out": f"run{flip}"}))
        frames.append(hoplight.predict(f"run{flip}"))
    pd.testing.assert_frame_equal(*frames)
    data = NpzDataModule("graph.npz")
    y, index, train = data.dataset.y, data.encoded().graph.edges["edge_index"], torch.arange(60) < 30
    if method == "labels":
        expected = LabelPropagation(50, 0.9)(y, index, train)
    else:
        step, soft = (
            CorrectAndSmooth(50, 0.8, 50, 0.8),
            hoplight.load("runFalse")(data.encoded().x, index).softmax(1).detach(),
        )
        expected = step.smooth(step.correct(soft, y[train], train, index), y[train], train, index)
    np.testing.assert_allclose(frames[1].iloc[:, 2:], expected / expected.sum(1, keepdim=True), atol=1e-4)
    assert result["metrics"]["test/acc"] == pytest.approx((expected.argmax(1) == y)[45:].float().mean())
