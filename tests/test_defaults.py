"""What trains when no --model is named, and what the user's options do to it."""

import math
from pathlib import Path

import custom
import pytest
import samples
import torch
from samples import config, last, train
from torch_geometric.data import Data

import hoplight
from hoplight.data.descriptors import describe
from hoplight.messages import UserError

NODES = ["--data=npz", "--data.path=graph.npz"]


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ([], "gcn"),
        (["--data=cora"], "gcn"),
        (["--data=citeseer"], "gcn"),
        (["--data=arxiv"], "gcn"),
        (NODES, "node-net"),
        (["--data=table"], "node-net"),
        (["--data=table", "--data.graphs=graphs.csv"], "graph-net"),
        (["--data=tu"], "graph-net"),
        (["--data=custom.clouds"], "graph-net"),
        (["--data=smiles"], "molecule-net"),
    ],
)
def test_the_data_chooses_the_model_and_a_named_one_stays_plain(flags, model):
    samples.npz()
    assert config(*flags).model_name == model
    named = config(*flags, "--model=gcn")
    assert named["model.class_path"] == "hoplight.models.Stack" and named["model.residual"] is False
    assert named["model.schedule"] is None and not named["data.descriptors"]


def test_the_users_options_outrank_the_default_models():
    Path("mine.yaml").write_text("data: smiles\nmodel.dropout: 0.45\n")
    assert config("--data=mine.yaml")["model.dropout"] == 0.45
    assert config("--data=smiles", "--optimizer=SGD")["model.schedule"] is None
    assert config("--data=smiles", "--lr_scheduler=StepLR", "--lr_scheduler.step_size=1")["model.schedule"] is None
    with pytest.raises(UserError, match="both set the learning rate"):
        config("--model.schedule=cosine", "--lr_scheduler=StepLR", "--lr_scheduler.step_size=1")
    assert config()["model.keep_epoch"] == "last" and config("--model.metric=loss")["model.keep_epoch"] == "best"
    assert config("--model.metric=loss", "--model.keep_epoch=last")["model.keep_epoch"] == "last"


def test_the_schedule_spans_the_run_and_stretches_when_that_is_extended():
    def cosine(epoch, epochs):
        rising = epochs // 10
        return 0.02 * (1 + math.cos(math.pi * (epoch - rising) / (epochs - rising))) / 2

    flags = ["--model.schedule=cosine", "--model.lr=0.02", "--data.batch_size=200"]
    train(*flags, "--trainer.max_epochs=10", out="run")
    train(*flags, "--trainer.max_epochs=13", out="run")
    expected = [0.01, *(cosine(epoch, 10) for epoch in range(1, 10)), *(cosine(epoch, 13) for epoch in range(10, 13))]
    assert [row["train/lr"] for row in last("run")["history"]] == pytest.approx(expected)
    assert train(*flags, "--trainer.max_epochs=-1", "--trainer.max_steps=3")["epochs"] == 3


def test_descriptors_are_rdkits():
    from rdkit import Chem
    from rdkit.Chem import AllChem, Descriptors

    smiles = ["CC(=O)Oc1ccccc1C(=O)O", "", "[Na+].[Cl-]"]
    found, molecule = describe(smiles), Chem.MolFromSmiles(smiles[0])
    expected = Descriptors.CalcMolDescriptors(molecule)
    assert found["descriptors"][0].sinh().tolist() == pytest.approx([expected[n] for n in found["names"]], rel=1e-4)
    assert found["descriptors"][1].isnan().all() and not found["morgan"][1].any()
    counts = AllChem.GetHashedMorganFingerprint(molecule, 2, nBits=1024).GetNonzeroElements()
    assert {bit: int(count) for bit, count in enumerate(found["morgan"][0]) if count} == counts


def test_a_molecule_gets_the_same_prediction_in_any_file_and_from_python():
    train("--data=smiles", f"--data.path={samples.molecules()}", out="run")
    own = hoplight.predict("run").set_index("id")["p_1"]
    new = hoplight.predict("run", data={"path": samples.write_rows("new.csv", [["smiles"], ["CCC1CCC1"], ["?"]])})
    assert new["p_1"][0] == pytest.approx(own["CCC1CCC1"], abs=1e-5) and new["error"].notna().tolist() == [False, True]

    data, _ = samples.build("--config=run/config.yaml")
    (batch,) = data.loader(torch.tensor([data.dataset.item_ids().index("CCC1CCC1")]))
    graph, model = Data(batch.x, batch.edge_index, batch.edge_attr), hoplight.load("run")
    with pytest.raises(UserError, match="smiles="):
        model(graph)
    assert model(graph.update({"smiles": "CCC1CCC1"})).softmax(1)[0, 1].item() == pytest.approx(new["p_1"][0], abs=1e-5)


def test_graphs_use_their_edge_features_if_they_have_any():
    for name, keeps in ("with", True), ("without", False):
        graphs = [graph if keeps else graph.update({"edge_attr": None}) for graph in custom.clouds()]
        hoplight.train(data=graphs, trainer={"max_epochs": 1, "logger": False}, out=name)
        assert ("edge_attr" in hoplight.load(name).network.inputs) == keeps


@pytest.mark.parametrize(("flags", "unit"), [(["--experiment=arxiv-ogb"], False), (["--data=arxiv"], True)])
def test_ogbs_sage_has_no_l2_normalisation(flags, unit):
    flags = [*flags, f"--data.path={samples.arxiv_zip()}"]
    _, task = samples.build(*flags, "--model=sage")
    assert [block.layer.normalize for block in task.network.blocks] == [unit, unit, False]
    assert samples.build(*flags, "--model=torch_geometric.nn.GCNConv")[1].network.blocks[0].layer.normalize
    assert samples.build(*flags, "--model=custom.Net")
