"""Users' data is read as it was meant, or the run stops and names the option that settles it."""

import gzip
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import samples
import torch
from scipy.io import mmwrite
from torch_geometric.data import Data

import hoplight
from hoplight.datasets.pyg import PyGDataModule
from hoplight.datasets.smiles import SmilesDataModule
from hoplight.datasets.table import TableDataModule
from hoplight.messages import UserError

N = 200
RANDOM = np.random.default_rng(0)
GRAPH = nx.connected_watts_strogatz_graph(N, 4, 0.3, seed=0)
EDGES = pd.DataFrame(GRAPH.edges, columns=["a", "b"])
NODES = pd.DataFrame({"id": range(N), "size": RANDOM.normal(size=N).round(3), "label": RANDOM.integers(3, size=N)})
NOISE = RANDOM.normal(size=N).round(3)
AGES = RANDOM.integers(18, 80, size=N)
TIMES = RANDOM.integers(10**6, 10**7, size=len(EDGES))
SMILES = ["C" * length + end for length in range(1, 11) for end in ("O", "N", "Cl", "F")]


def read(nodes=NODES, edge_list=EDGES, **options):
    nodes.to_csv("nodes.csv", index=False)
    edge_list.to_csv("edges.csv", index=False)
    return TableDataModule(**{"nodes": "nodes.csv", "edges": "edges.csv"} | options)


def assert_is_the_graph(data):
    dataset = data.dataset
    ids = np.array(dataset.item_ids()).astype(int)
    pairs = ids[dataset.graph().edges["edge_index"].numpy()].T.tolist()
    assert sorted(map(tuple, pairs)) == sorted(GRAPH.to_directed().edges)
    assert dataset.y.tolist() == NODES["label"][ids].tolist()
    assert dataset.nodes.names == ["size"]


def with_labels(rows, value, labels=NODES["label"]):
    return NODES.assign(label=labels.astype(object).mask(NODES.index.isin(rows), value))


@pytest.mark.parametrize(
    "edges",
    [
        EDGES.assign(time=TIMES)[["time", "a", "b"]],
        EDGES.assign(relation="knows")[["a", "relation", "b"]],
        EDGES.astype({"b": float}),
    ],
    ids=["time first", "relation between", "ids as floats"],
)
def test_the_ends_are_the_columns_that_hold_ids(edges):
    assert_is_the_graph(read(edge_list=edges))


MATRIX = nx.to_pandas_adjacency(GRAPH, dtype=int)
EDGE_FILES = {
    "labelled.csv": lambda path: MATRIX.iloc[::-1, ::-1].to_csv(path),
    "bare.csv": lambda path: MATRIX.to_csv(path, header=False, index=False),
    "edges.mtx": lambda path: mmwrite(path, nx.to_scipy_sparse_array(GRAPH)),
    "edges.xlsx": lambda path: EDGES.to_excel(path, index=False),
    "wide.txt": lambda path: EDGES.to_csv(path, index=False, sep="\t", encoding="utf-16"),
}


@pytest.mark.parametrize("name", EDGE_FILES)
def test_each_form_of_edges_gives_the_same_graph(name):
    EDGE_FILES[name](name)
    assert_is_the_graph(read(edges=name))


@pytest.mark.parametrize("suffix", ["graphml", "gml", "gexf"])
def test_one_graph_file_is_enough(suffix):
    graph = GRAPH.copy()
    nx.set_node_attributes(graph, NODES[["size", "label"]].rename(columns={"label": "topic"}).to_dict("index"))
    getattr(nx, f"write_{suffix}")(graph, f"graph.{suffix}")
    assert_is_the_graph(TableDataModule(edges=f"graph.{suffix}", target="topic"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_excels_encodings_give_the_same_text(encoding):
    classes = ["café", "thé", "€"]
    NODES.assign(label=np.array(classes)[NODES["label"]]).to_csv("saved.csv", index=False, encoding=encoding)
    EDGES.to_csv("edges.csv", index=False)
    assert TableDataModule(nodes="saved.csv", edges="edges.csv").dataset.classes == classes


def test_a_format_that_is_not_read_is_named():
    EDGES.to_json("edges.json")
    with pytest.raises(UserError, match="edges.json is JSON"):
        _ = read(edges="edges.json").dataset


def test_two_kinds_of_node_are_not_merged_unasked():
    purchases = pd.DataFrame({"customer_id": range(N), "vendor_id": np.arange(N) % 7})
    with pytest.raises(UserError, match="--data.bipartite"):
        _ = read(edge_list=purchases).dataset
    assert len(read(edge_list=purchases, bipartite=True).dataset.y) == N + 7
    assert len(read(edge_list=purchases, bipartite=False).dataset.y) == N


@pytest.mark.parametrize("unknown_ids", ["add", "drop"])
def test_no_option_trains_on_ids_that_do_not_match(unknown_ids):
    with pytest.raises(UserError):
        _ = read(edge_list=EDGES + 1000, unknown_ids=unknown_ids).dataset


@pytest.mark.parametrize("name", ["age", "visits"])
def test_many_ordered_whole_numbers_are_regression(name):
    assert read(NODES.assign(**{name: AGES}), target=name).dataset.kind == "values"


@pytest.mark.parametrize("mark", [-1, -100, "unknown", "#DIV/0!"])
def test_a_mark_of_no_label_is_no_class(mark):
    nodes = with_labels(range(30), mark)
    with pytest.raises(UserError, match="--data.missing"):
        _ = read(nodes).dataset
    dataset = read(nodes, missing=[mark]).dataset
    assert dataset.classes == ["0", "1", "2"] and (dataset.y < 0).sum() == 30


def test_a_censored_value_stops():
    with pytest.raises(UserError, match=">10"):
        _ = read(with_labels(range(30), ">10", pd.Series(NOISE))).dataset


def test_a_total_is_no_node():
    nodes = NODES.assign(label=NOISE + 9)
    total = pd.DataFrame([{"id": "Total", "label": nodes["label"].sum()}])
    with pytest.raises(UserError, match="Total"):
        _ = read(pd.concat([nodes, total])).dataset


def test_large_targets_are_scored_in_full_precision():
    truth = 1.7e9 + 25 * NOISE
    data = read(NODES.assign(label=truth))
    result = samples.train("--data=table", "--data.nodes=nodes.csv", "--data.edges=edges.csv", out="run")
    test = np.array(data.dataset.item_ids()).astype(int)[data.split["test"]]
    errors = hoplight.predict("run")["prediction"].to_numpy()[test] - truth[test]
    assert result["metrics"]["test/rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)


def test_every_split_holds_a_rare_class():
    for fold in range(10):
        data = read(NODES.assign(label=[1] * 4 + [0] * (N - 4)), fold=fold)
        assert all(data.dataset.y[items].any() for items in data.split.values())


def test_a_one_hot_y_is_classes():
    y = torch.tensor(NODES["label"])
    graph = Data(torch.randn(N, 2), torch.tensor(EDGES.to_numpy().T), y=torch.eye(3)[y])
    assert PyGDataModule(graph).dataset.y.tolist() == y.tolist()


def test_many_graphs_with_node_labels_are_split_by_graph():
    graphs = [Data(torch.randn(4, 2), torch.tensor([[0, 1, 2], [1, 2, 3]]), y=torch.arange(4) % 2) for _ in range(30)]
    data = PyGDataModule(graphs)
    assert len(data.dataset.y) == 120
    assert sum(len((items // 4).unique()) for items in data.split.values()) == 30


@pytest.mark.parametrize("form", ["[{}, {}]", "{} {}", "{};{}"])
def test_a_vector_in_a_cell_is_features(form):
    nodes = NODES.assign(vector=[form.format(value, -value) for value in NOISE])
    columns = read(nodes).dataset.nodes
    assert columns.names == ["size", "vector 0", "vector 1"] and not columns.categories
    np.testing.assert_allclose(columns.numbers[:, 2], -NOISE, rtol=1e-6)


@pytest.mark.parametrize("gap", ["-", "n.d.", "missing"])
def test_numbers_are_numbers_whatever_their_name_and_gaps(gap):
    columns = read(NODES.assign(refractive_index=[gap] * 50 + NOISE[50:].tolist())).dataset.nodes
    assert columns.names == ["size", "refractive_index"]
    assert columns.numbers[:, 1].isnan().sum() == 50


@pytest.mark.parametrize("form", ["({})", "{}-"])
def test_accountants_negatives_do_not_make_a_column_text(form):
    with pytest.raises(UserError, match="balance .* is not a finite number"):
        _ = read(NODES.assign(balance=[form.format(-value) if value < 0 else value for value in NOISE - 1])).dataset


def test_a_stray_full_stop_makes_no_class():
    with pytest.raises(UserError, match="is nearly"):
        _ = read(with_labels([0], "dog.", NODES["label"].map({0: "cat", 1: "dog", 2: "eel"}))).dataset


STAGES = np.repeat(["train", "validate", "test"], [100, 60, 40])


@pytest.mark.parametrize(
    "columns", [{"set": STAGES}, {f"is_{stage}": stage == STAGES for stage in set(STAGES)}], ids=["words", "flags"]
)
def test_what_looks_like_a_split_is_the_split(columns):
    data = read(NODES.assign(**columns))
    assert [len(items) for items in data.split.values()] == [100, 60, 40]
    assert data.dataset.nodes.names == ["size"]


def test_copies_of_a_molecule_stay_in_one_split():
    pd.DataFrame({"smiles": SMILES * 3, "label": NOISE[:120]}).to_csv("molecules.csv", index=False)
    data = SmilesDataModule("molecules.csv", split="random")
    ids = np.array(data.dataset.item_ids())
    assert sum(len(set(ids[items])) for items in data.split.values()) == len(SMILES)


def test_a_condition_stops_the_run_or_reaches_the_head():
    table = pd.DataFrame({"smiles": SMILES * 3, "kelvin": np.repeat([280, 300, 320], 40)})
    table.assign(label=table["kelvin"] / 7).to_csv("molecules.csv", index=False)
    with pytest.raises(UserError, match="--data.features 'kelvin'"):
        _ = SmilesDataModule("molecules.csv").dataset
    options = ["--data=smiles", "--data.path=molecules.csv", "--data.split=random", "--data.features=kelvin"]
    result = samples.train(*options, out="run", **{"trainer.max_epochs": 150})
    assert result["metrics"]["test/rmse"] < result["majority"]["test/rmse"] / 2
    assert np.corrcoef(hoplight.predict("run")["prediction"], table["kelvin"])[0, 1] > 0.9


def test_an_sdf_file_is_read_as_its_smiles_are():
    from rdkit import Chem

    with Chem.SDWriter("molecules.sdf") as writer:
        for smiles, value in zip(SMILES, NOISE, strict=False):
            molecule = Chem.MolFromSmiles(smiles)
            molecule.SetProp("label", str(value))
            writer.write(molecule)
    pd.DataFrame({"smiles": SMILES, "label": NOISE[:40]}).to_csv("molecules.csv", index=False)
    sdf, table = (SmilesDataModule(f"molecules.{suffix}", split="random").dataset for suffix in ("sdf", "csv"))
    assert sdf.y.tolist() == table.y.tolist() and sdf.col.tolist() == table.col.tolist()


def test_a_huge_molecule_is_set_aside():
    pd.DataFrame({"smiles": [*SMILES, "C" * 4000], "label": NOISE[:41]}).to_csv("molecules.csv", index=False)
    (reason,) = SmilesDataModule("molecules.csv", split="random").dataset.unreadable.values()
    assert "1,000" in reason


def test_a_gzip_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("hoplight.datasets.tables.read.MAX_BYTES", 10**6)
    Path("edges.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 10**6))
    with pytest.raises(UserError, match="edges.csv.gz.*more than"):
        _ = read(edges="edges.csv.gz").dataset


def test_a_yaml_value_may_hold_an_emoji():
    read(NODES.rename(columns={"label": "🙂"}))
    Path("mine.yaml").write_text(
        "data: table\ndata.nodes: nodes.csv\ndata.edges: edges.csv\ndata.target: 🙂\n", "utf-8"
    )
    samples.train("--config=mine.yaml", out="run")
    assert len(hoplight.predict("run")) == N
