"""What format 1 stored still predicts the same, and resumes. fixtures/make_format1.py made the archive."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import samples
from conftest import ROOT

import hoplight
from hoplight.messages import UserError


@pytest.fixture
def expected(monkeypatch):
    shutil.unpack_archive(ROOT / "tests/fixtures/format1.zip")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "old_layer", raising=False)
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("name", ["gcn", "gin", "gat", "sage", "table", "edgeconv", "own"])
def test_a_run_predicts_the_same_and_resumes(expected, name, capsys):
    run = expected[name]
    assert hoplight.predict(name).iloc[:, -1].tolist() == pytest.approx(run["last column"], abs=1e-5)
    assert "test/acc" in capsys.readouterr().out
    flags = [*run["flags"], *(["--model.unit_logits=true"] if name == "own" else [])]
    assert samples.train(*flags, out=name)["format"] == 1
    with pytest.raises(UserError, match="model.activation"):
        samples.train(*flags, "--model.activation=gelu", out=name)
    scores = samples.train(*flags, "--trainer.max_epochs=4", out=name)["metrics"]
    assert {key: scores[key] for key in run["after four epochs"]} == pytest.approx(run["after four epochs"], rel=1e-3)


@pytest.mark.parametrize("name", ["gin", "table"])
def test_a_runs_own_config_resumes_it(expected, name):
    scores = samples.train(f"--config={name}/config.yaml", "--trainer.max_epochs=4", out=name)["metrics"]
    assert scores["test/loss"] == pytest.approx(expected[name]["after four epochs"]["test/loss"], rel=1e-3)


def test_an_edit_to_its_layer_is_still_noticed(expected):
    Path("old_layer.py").write_text(Path("old_layer.py").read_text().replace("x + self", "x - self"))
    with pytest.raises(UserError, match="old_layer.py"):
        samples.train("--config=own/config.yaml", "--model.unit_logits=true", "--trainer.max_epochs=4", out="own")


def test_a_table_and_a_study_go_on(expected):
    before = pd.read_csv("evaluation/runs.csv")
    samples.commands.evaluate([*expected["shared flags"], "--folds=2", "--seeds=2", "--out=evaluation"])
    after = pd.read_csv("evaluation/runs.csv")
    pd.testing.assert_frame_equal(after.query("seed == 0").reset_index(drop=True)[before.columns], before)
    assert len(after) == len(before) + 2
    samples.commands.tune([*expected["shared flags"], "--trials=4", "--out=study"])
    assert sorted(path.name for path in Path("study/trials").glob("[0-9]")) == list("0123")
    assert samples.train("--config=study/best.yaml")
