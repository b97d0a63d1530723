"""Public data sets, from the folder that HOPLIGHT_TEST_DATA names."""

import shutil

import numpy as np
import pytest
import samples
import torch
from samples import edge_set
from torch_geometric.datasets import Planetoid

from hoplight.datasets.planetoid import PlanetoidDataModule


@pytest.mark.parametrize("name", ["Cora", "CiteSeer"])
def test_planetoid_is_what_pyg_reads(real, name):
    shutil.copytree(real / "planetoid" / name / "raw", f"pyg/{name}/raw")
    data, theirs = (
        PlanetoidDataModule(name.lower(), str(real / "planetoid"), normalize=False),
        Planetoid("pyg", name)[0],
    )
    assert torch.equal(data.encoded().x, theirs.x) and torch.equal(data.dataset.y.clamp(min=0), theirs.y)
    assert edge_set(data.encoded().graph.edges["edge_index"]) == edge_set(theirs.edge_index)
    for stage, items in data.split.items():
        assert torch.equal(items, theirs[f"{stage}_mask"].nonzero()[:, 0])


TABLE = "table --data.edges tables/{0}/{1} --data.nodes tables/{0}/{2}"
REAL = {
    "tu --data.path tu/MUTAG.zip": "188 graphs, 3,371 nodes, 3,721 undirected",
    "tu --data.path tu/PROTEINS.zip": "1,113 graphs",
    "tu --data.path tu/NCI1.zip": "4,110 graphs",
    "tu --data.path tu/ENZYMES.zip": "21 features, 6 classes",
    "tu --data.path tu/IMDB-BINARY.zip": "Merged 193,062 repeated",
    "tu --data.path tu/Mutagenicity.zip": "14 features",
    "tu --data.path tu/Cuneiform": "10 features, 30 classes",
    "tu --data.path tu/Fingerprint.zip": "651 graphs have no nodes",
    "citeseer --data.path planetoid/CiteSeer": "120 train, 500 val, 1,000 test",
    "ogb --data.path ogb/ogbg_molbace --model gin": "1,513 graphs",
    "ogb --data.path ogb/ogbg_molesol": "1 regression target",
    "npz --data.path npz/minesweeper.npz --data.fold 9": "10,000 nodes",
    "npz --data.path npz/amazon_co_buy_photo.zip": "745 features, 8 classes",
    "smiles --data.path smiles/BBBP.csv --model gin": "2,050 graphs",
    "smiles --data.path smiles/tox21.csv --model gin": "12 yes/no",
    "smiles --data.path smiles/delaney-processed.csv --data.target -2": "Target: measured log solubility",
    TABLE.format("cora_linqs", "cora.cites", "cora.content"): "2,708 nodes, 5,278 undirected edges, 1,433 features, 7",
    TABLE.format("snap_email_eu_core", "email-Eu-core.txt", "email-Eu-core-department-labels.txt"): "25,571 listed",
    TABLE.format("usa_airports", "usa-airports.edgelist", "labels-usa-airports.txt"): "1,190 nodes, 13,599",
    TABLE.format("lastfm_asia", "edges.csv", "target.csv"): "7,624 nodes, 27,806",
}


@pytest.mark.parametrize("flags", REAL)
@pytest.mark.slow
def test_public_data_trains(real, flags, capsys):
    words = [real / word if "/" in word else word for word in flags.split()]
    result = samples.train(
        "--data", *words, "--trainer.max_epochs=1", "--data.batch_size=256", "--trainer.logger=false"
    )
    assert REAL[flags] in capsys.readouterr().out and result["metrics"]["test/loss"] > 0


@pytest.mark.slow
def test_cora_reaches_its_accuracy(real):
    options = {"data": "cora", "data.path": real / "planetoid", "trainer.max_epochs": 200, "trainer.logger": False}
    assert (
        np.mean([samples.train(**options, seed_everything=seed)["metrics"]["test/acc"] for seed in range(5)]) >= 0.815
    )
