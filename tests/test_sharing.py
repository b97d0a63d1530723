"""Testing again, fine-tuning and averaging."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
import torch
from samples import train
from sklearn.metrics import accuracy_score

import hoplight
from hoplight import cli
from hoplight.cli.commands import evaluate
from hoplight.messages import UserError

NODES = ["--data=npz", "--data.path=graph.npz"]
SMILES = ["--data=smiles", "--data.path=molecules.csv"]
TABLE = ["--trainer.max_epochs=2", "--workers=1", "--trainer.logger=false", "--out=table"]


def weights(run):
    return torch.load(f"{run}/checkpoints/best.ckpt", weights_only=True)["state_dict"]


@pytest.mark.parametrize(
    "flags", [["--task=custom.Focal"], [*NODES], [*NODES, "--task=link"], [*NODES, "--model.propagation=labels"]]
)
def test_a_run_is_scored_again_and_stays_as_it_is(flags):
    samples.npz()
    result = train(*flags, out="run")
    before = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}
    again = hoplight.test("run")["metrics"]
    assert again == pytest.approx({name: result["metrics"][name] for name in again}) and "test/loss" in again
    assert before == {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}


def test_new_data_is_tested_without_the_molecules_that_trained():
    samples.molecules()
    result = train(*SMILES, "--model=gcn", out="run")
    new = [["ClC1CCCCCCCCCCC1", 1], ["CCC1CCCCCCCCCCC1", 0], ["c1ccccc1Cl", 1]]
    samples.write_rows("new.csv", [["smiles", "active"], *new])
    predicted = hoplight.predict("run", "--data.path=new.csv")["prediction"].astype(int)
    assert hoplight.test("run", "--data.path=new.csv")["metrics"]["test/acc"] == pytest.approx(
        accuracy_score([1, 0, 1], predicted)
    )
    Path("more.csv").write_text(Path("molecules.csv").read_text() + "c1ccccc1Cl,1\n")
    counts = hoplight.test("run", "--data.path=more.csv")["counts"]
    assert counts == {"labelled": 43, "test": result["counts"]["test"] + 1}
    samples.write_rows("bare.csv", [["smiles"], ["CCO"]])
    with pytest.raises(UserError, match="bare.csv has no labels"):
        hoplight.test("run", "--data.path=bare.csv")


@pytest.mark.parametrize(
    ("words", "advice"), [(["fit"], "train"), (["validate"], "test RUN"), (["train", "validate"], "test RUN")]
)
def test_lightnings_subcommands_lead_to_ours(words, advice, capsys):
    with pytest.raises(SystemExit, match="1"):
        cli.main(words)
    assert f"`hoplight {advice}`" in capsys.readouterr().err


@pytest.mark.parametrize("model", [["--model=gin", "--model.hidden_channels=24"], ["--model=custom.Net"]])
def test_other_targets_get_a_new_head_on_a_frozen_encoder(model, capsys):
    samples.molecules()
    train(*SMILES, *model, out="first")
    Path("other.csv").write_text(Path("molecules.csv").read_text().replace("active", "toxic"))
    flags = ["--data=smiles", "--data.path=other.csv", "--ckpt_path=first"]
    result = train(*flags, "--freeze_encoder", out="second")
    assert "the head is new" in capsys.readouterr().out and result["started_from"]["frozen"]
    first, second = weights("first"), weights("second")
    changed = {name.removeprefix("network.") for name in first if not torch.equal(first[name], second[name])}
    assert changed == set(result["started_from"]["new"]) and {name.split(".")[0] for name in changed} <= {"head", "out"}
    train(*flags, out="third")
    assert sum(not torch.equal(first[name], weights("third")[name]) for name in first) > len(changed)


def test_a_network_that_ends_in_a_layer_gets_a_new_last_layer():
    samples.npz()
    train(*NODES, "--model=gat", out="first")
    samples.npz(graph=samples.communities(classes=2))
    new = train(*NODES, "--ckpt_path=first")["started_from"]["new"]
    assert new and all(name.startswith("blocks.2.") for name in new)
    with pytest.raises(UserError, match="do not fit the model, at blocks.0"):
        train(*NODES, "--ckpt_path=first", "--model=sage")
    samples.npz(graph=samples.communities(features=7))
    with pytest.raises(UserError, match="has 7 features, and the model takes 5"):
        train(*NODES, "--ckpt_path=first")


def test_a_link_model_starts_a_node_classifier():
    samples.npz()
    train(*NODES, "--task=link", out="links")
    assert train(*NODES, "--ckpt_path=links")["started_from"]["new"]


def test_a_model_that_has_seen_the_test_labels_starts_no_run():
    train(out="first")
    with pytest.raises(UserError, match="has seen this run's test items"):
        evaluate([*TABLE, "--ckpt_path=first"])


def test_a_row_is_averaged_and_scored_on_held_out_runs_only(capsys):
    graph = samples.communities()
    samples.npz(y=graph.x[:, 0] + graph.y)
    evaluate([*NODES, *TABLE, "--model=gcn", "--folds=2", "--seeds=2"])
    runs = [f"table/graph/gcn/fold{fold}-seed{seed}" for fold in range(2) for seed in range(2)]
    each = np.stack([hoplight.predict(run)["prediction"] for run in runs])
    held_out = np.zeros(60)
    for fold, parts in enumerate(json.loads(Path("table/graph/splits.json").read_text())):
        held_out[parts["test"]] = each[2 * fold : 2 * fold + 2].mean(0)[parts["test"]]
    rmse = np.sqrt(np.mean((held_out - (graph.x[:, 0] + graph.y).numpy()) ** 2))
    for flags in [], ["--data.path=graph.npz"]:
        capsys.readouterr()
        frame = hoplight.predict("table/graph/gcn", flags, out="mean.csv")
        assert f"test/rmse {rmse:.4f}" in capsys.readouterr().out
    assert list(pd.read_csv("mean.csv")) == ["id", "prediction", "std"]
    assert np.allclose(frame["prediction"], each.mean(0), atol=1e-6)
    assert np.allclose(frame["std"], each.std(0, ddof=1), atol=1e-6)
    with pytest.raises(UserError, match="Name one, such as table/graph/gcn"):
        hoplight.predict("table")


def test_a_row_of_link_runs_is_averaged():
    samples.npz()
    evaluate([*NODES, *TABLE, "--task=link", "--folds=1", "--seeds=2"])
    pairs = samples.write_rows("pairs.csv", [["source", "target"], [0, 1], [5, 9]])
    each = [hoplight.predict(f"table/graph/link-net/fold0-seed{seed}", pairs=pairs)["score"] for seed in range(2)]
    frame = hoplight.predict("table/graph/link-net", pairs=pairs)
    assert np.allclose(frame[["score", "std"]].T, [np.mean(each, 0), np.std(each, 0, ddof=1)])


def test_a_model_of_ogbs_molecules_predicts_from_smiles(real):
    folder = real / "ogb/ogbg_molesol"
    train("--data=ogb", f"--data.path={folder}", "--model=gin", "--model.edge_features=true", out="run")
    pd.read_csv(next(folder.glob("mapping/mol.csv*")))[["smiles"]].to_csv("new.csv", index=False)
    own, new = (hoplight.predict("run", flags)["prediction"] for flags in ([], ["--data.path=new.csv"]))
    assert np.allclose(own, new, atol=1e-4)
