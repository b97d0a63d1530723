"""Tables as users save them, and predictions from them."""

import gzip
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.metrics import root_mean_squared_error

import hoplight
from hoplight.data.columns import feature_names
from hoplight.datasets.smiles import SmilesDataModule
from hoplight.datasets.table import TableDataModule
from hoplight.messages import UserError
from hoplight.workflows.formats import write_table


def text(table, separator=","):
    return "".join(separator.join(row) + "\n" for row in table)


def content(data):
    dataset = data.dataset
    split = {stage: items.tolist() for stage, items in data.split.items()}
    return (
        dataset.item_ids(),
        dataset.col.tolist(),
        dataset.ptr.tolist(),
        data.encoded().x.tolist(),
        dataset.y.tolist(),
        split,
    )


def read_csv(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


FORMS = {
    "semicolons and decimal commas": lambda t: text(t, ";").replace(".", ","),
    "tabs": lambda t: text(t, "\t"),
    "spaces": lambda t: text(t, " "),
    "aligned": lambda t: "".join("".join(f"{cell:>16}" for cell in row) + " \n" for row in t),
    "comma and space": lambda t: text(t, ", "),
    "byte-order mark": lambda t: "\ufeff" + text(t),
    "CRLF": lambda t: text(t).replace("\n", "\r\n"),
    "CR": lambda t: text(t).replace("\n", "\r"),
    "comments": lambda t: "# made, by hand\n#exported\n" + text(t[:5]) + "% more, below\n#x\n" + text(t[5:]),
    "commented header": lambda t: "# " + text(t),
    "title": lambda t: "My graph\n\n" + text(t),
    "padded title": lambda t: "Export" + "," * (len(t[0]) - 1) + "\n" + text(t),
    "title with a comma": lambda t: "Friends, 2024\n" + text(t),
    "title and spaces": lambda t: "My graph\n" + text(t, " "),
    "blank rows": lambda t: "\n" + text(t[:9]) + "\n  \n" + "," * (len(t[0]) - 1) + "\n" + text(t[9:]) + "\n\n",
    "no header": lambda t: text(t[1:]),
    "no last newline": lambda t: text(t)[:-1],
    "quoted": lambda t: text([[f'"{cell}"' for cell in row] for row in t]),
    "index": lambda t: text([[str(i - 1) if i else "", *row] for i, row in enumerate(t)]),
    "R row names": lambda t: text([t[0], *([str(i), *row] for i, row in enumerate(t[1:], 1))]),
    "upper case": lambda t: text([[cell.upper() for cell in t[0]], *t[1:]]),
    "reversed rows": lambda t: text([t[0], *t[:0:-1]]),
    "trailing separator": lambda t: text([[*row, ""] for row in t]),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_a_table_read_alike(form):
    files = samples.tables()
    clean = content(TableDataModule(**files))
    for path, table in zip(files.values(), samples.rows(), strict=True):
        Path(path).write_text(FORMS[form](table), newline="")
    assert content(TableDataModule(**files)) == clean


def test_gzip_parquet_and_ids_as_typed():
    files = samples.tables()
    clean = TableDataModule(**files)
    Path("e.csv.gz").write_bytes(gzip.compress(Path("edges.csv").read_bytes()))
    read_csv("nodes.csv").astype({"size": float}).to_parquet("n.parquet")
    assert content(TableDataModule("e.csv.gz", "n.parquet")) == content(clean)
    ids = np.array(clean.dataset.item_ids())
    listed = {frozenset(row) for row in samples.rows()[1][1:]}
    assert {frozenset(pair) for pair in ids[clean.encoded().graph.edges["edge_index"].T]} == listed
    assert feature_names(clean.spec["nodes"]) == ["size", "kind=a", "kind=b"]


@pytest.mark.parametrize("cells", [("1,234.5", "12.5"), ("1.234,5", "12,5"), ("1 234,5", "12,5"), ("1'234.5", "12.5")])
def test_thousands_marks(cells):
    files = samples.tables()
    samples.write_rows("nodes.csv", with_column(samples.rows()[0], "pay", cells * 30), ";")
    assert set(TableDataModule(**files).dataset.nodes.numbers[:, 1].tolist()) == {1234.5, 12.5}


def with_column(table, name, values):
    return [[*row, value] for row, value in zip(table, [name, *values], strict=False)]


def test_ids_and_free_text_are_left_out_and_unlabelled_nodes_kept():
    nodes = with_column(samples.rows()[0], "row", range(60))
    nodes = with_column(nodes, "about", (f"person number {i}" for i in range(60)))
    nodes = with_column(nodes, "split", ["Train"] * 40 + ["valid"] * 10 + ["TEST"] * 10)
    nodes[60][3] = ""
    data = TableDataModule(**samples.tables(nodes))
    assert feature_names(data.spec["nodes"]) == ["size", "kind=a", "kind=b"]
    assert "row, about" in " ".join(data.dataset.notes)
    assert [len(items) for items in data.split.values()] == [40, 10, 9] and len(data.encoded().x) == 60


def change(table, row, column, value):
    table[row][column] = value
    return table


NODES, EDGES = (lambda: samples.rows()[0]), (lambda: samples.rows()[1])
MASKS = with_column(with_column(NODES(), "train_mask", [1] * 50 + [0] * 10), "test_mask", [0] * 49 + [1] * 11)


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (
            None,
            change(EDGES(), 4, 1, "07"),
            "edges.csv, row 5: target '07' is not an id in nodes.csv.*--data.unknown_ids",
        ),
        (None, change(EDGES()[1:], 0, 1, "nobody"), "edges.csv, row 1: .* 'nobody' is not an id"),
        ([*NODES(), NODES()[9]], None, "nodes.csv, row 62: id 'n8' is there twice"),
        (change(NODES(), 7, 1, "inf"), None, "nodes.csv, row 8: size 'inf' is not a finite number"),
        (change(NODES(), 7, 1, "1.2x"), None, "row 8: size '1.2x'.*--data.categorical"),
        (change(NODES(), 4, 3, "Red"), None, "row 5: label 'Red' is nearly 'red'"),
        (with_column(NODES(), "share", (f"{i}%" for i in range(60))), None, "share '0%' is not a finite number"),
        (with_column(NODES(), "pay", ['"1,234"'] * 60), None, "a decimal or a thousands comma"),
        (MASKS, None, "nodes.csv, row 51: test_mask '1' puts the row in a second split"),
        (with_column(NODES(), "split", ["trian"] * 60), None, "row 2 .*'trian' is not one of"),
        ([NODES()[0], *([*row[:3], "red"] for row in NODES()[1:])], None, "nodes.csv.* only the class 'red'"),
        (change(NODES(), 0, 3, "colour"), None, "cannot tell which column.*--data.target"),
        ([[]], None, "nodes.csv is empty"),
        (NODES()[:1], None, "nodes.csv has a header and no rows"),
        ([*NODES(), ["x", "1"]], None, "nodes.csv, row 62: 2 cells where the table has 4"),
        (change(NODES(), 30, 3, '"red'), None, "a quote is never closed"),
        (None, with_column(EDGES(), "Weight", [1, -1] + [1] * 999), "edges.csv, row 3: Weight '-1' is not a weight"),
    ],
)
def test_faults_name_the_file_and_row(nodes, edges, message):
    with pytest.raises(UserError, match=message):
        content(TableDataModule(**samples.tables(nodes, edges)))


def test_options_that_settle_faults(monkeypatch):
    files = samples.tables(edges=[*EDGES(), ["n9", "new"]])
    assert len(TableDataModule(**files, unknown_ids="add").encoded().x) == 61
    assert len(TableDataModule(**files, unknown_ids="drop").encoded().x) == 60
    monkeypatch.setattr("hoplight.datasets.tables.features.MAX_CATEGORIES", 1)
    with pytest.raises(UserError, match="'kind' has 2 categories.*--data.ignore"):
        content(TableDataModule(**samples.tables()))
    assert TableDataModule(**samples.tables(), ignore="KIND").encoded().x.shape == (60, 1)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.booleans(), st.integers(0, 60), st.text(',;\t "#\n\r\0é-.07an', max_size=12), st.sampled_from([0, 40, 9999]))
def test_any_edit_is_read_or_refused(in_nodes, at, junk, rest):
    files = samples.tables()
    path = Path(files["nodes" if in_nodes else "edges"])
    path.write_text((clean := path.read_text())[:at] + junk + clean[at : at + rest])
    with suppress(UserError):
        assert TableDataModule(**files).read(Path("edges.csv"), Path("nodes.csv")).nodes.numbers.isinf().sum() == 0


def test_predictions_keep_ids_and_order_and_reproduce_the_score(capsys):
    result = samples.train(
        data="table", model="gcn", out="run", **{f"data.{k}": v for k, v in samples.tables().items()}
    )
    capsys.readouterr()
    frame = hoplight.predict("run", out="p.csv", embeddings=True)
    assert f"test/loss {result['metrics']['test/loss']:.4f}" in capsys.readouterr().out
    assert list(frame.columns[:6]) == ["id", "prediction", "p_blue", "p_green", "p_red", "embedding_0"]
    assert frame["id"].tolist() == [row[0] for row in NODES()[1:]]
    assert read_csv("p.csv")["id"][:5].tolist() == ["007", "7", "NA", "1000000000000", "'=cmd"]
    assert frame["prediction"].tolist() == [name[2:] for name in frame.iloc[:, 2:5].idxmax(axis=1)]

    shuffled = [[row[2], row[1], row[0]] for row in [NODES()[0], *NODES()[:0:-1]]]
    again = hoplight.predict("run", data={"nodes": samples.write_rows("new.csv", shuffled)})
    pd.testing.assert_frame_equal(again[::-1].reset_index(drop=True), frame.iloc[:, :5])
    shuffled[1][0], shuffled[2][1] = "unseen", "oops"
    odd = hoplight.predict("run", data={"nodes": samples.write_rows("new.csv", shuffled)})
    assert odd["prediction"].isna().tolist() == [False, True] + [False] * 58 and "size" in odd["error"][1]
    with pytest.raises(UserError, match="would be overwritten"):
        hoplight.predict("run", out="nodes.csv")


def test_regression_is_scored_in_the_targets_units():
    nodes = with_column(NODES(), "price", (1000 + 300.5 * float(row[1]) for row in NODES()[1:]))
    options = {f"data.{k}": v for k, v in samples.tables(nodes).items()} | {"trainer.max_epochs": 100}
    result = samples.train(
        "--data=table", "--data.target=-1", "--data.features=size", "--model=mlp", out="run", **options
    )
    data = TableDataModule(**samples.tables(nodes), target=-1, features="size")
    test = np.array(data.dataset.item_ids())[data.split["test"]]
    truth, predicted = (
        read_csv("nodes.csv").set_index("id")["price"],
        hoplight.predict("run").set_index("id")["prediction"],
    )
    assert result["metrics"]["test/rmse"] == pytest.approx(
        root_mean_squared_error(truth[test].astype(float), predicted[test]), rel=1e-4
    )
    assert result["metrics"]["test/rmse"] < result["majority"]["test/rmse"] / 2


def test_graph_level_tables_with_local_ids_and_weights(capsys):
    graphs = [["graph", "y"], *([f"g{g}", g % 2] for g in reversed(range(30)))]
    nodes = [["graph_id", "id", "f"], *([f"g{g}", n, g % 2 + n / 9] for n in range(3) for g in range(30))]
    edges = [["graph_id", "from", "to", "weight"], *([f"g{g}", n, n + 1, 1 + n] for g in range(30) for n in range(2))]
    files = samples.tables(nodes, edges) | {"graphs": samples.write_rows("graphs.csv", graphs), "features": "f"}
    result = samples.train("--data=table", "--model=sage", out="run", **{f"data.{k}": v for k, v in files.items()})
    assert (
        "30 graphs, 90 nodes, 60 undirected" in (said := capsys.readouterr().out) and "ignores the edge weights" in said
    )
    assert result["metric"] == "auroc"
    frame = hoplight.predict("run")
    assert frame["id"].tolist() == [row[0] for row in graphs[1:]]
    pd.testing.assert_frame_equal(
        hoplight.predict("run", data={"nodes": "nodes.csv"}), frame[::-1].reset_index(drop=True)
    )


def test_molecules(capsys):
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    data = SmilesDataModule(samples.molecules())
    ids = np.array(data.dataset.item_ids())
    cores = [{MurckoScaffoldSmiles(smiles) for smiles in ids[items]} for items in data.split.values()]
    assert sum(map(len, cores)) == len(set.union(*cores)) == 21
    samples.train("--data=smiles", "--data.path=molecules.csv", "--model=gin", "--model.edge_features=true", out="run")
    assert "1 molecules cannot be read, and are not used. Rows: 4." in capsys.readouterr().out
    frame = hoplight.predict("run")
    assert frame["error"].notna().tolist() == [False, False, True] + [False] * 40
    pd.testing.assert_frame_equal(hoplight.predict("run", data={"batch_size": 1}), frame, atol=1e-6)


def test_a_mutag_model_takes_smiles():
    samples.train(out="run")
    Path("new.smi").write_text("O=[N+]([O-])c1ccccc1\nCCBr\n")
    x = torch.eye(7)[[0, 0, 6]]  # C, C, Br
    expected = hoplight.load("run")(x, torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])).softmax(1)[0, 1].item()
    assert hoplight.predict("run", data={"path": "new.smi"})["p_mutagenic"][1] == pytest.approx(expected, abs=1e-6)


def test_formulas_are_escaped_in_csv_alone():
    cells = ["=1+1", "-1", "+2.5e3", "-a", "@x", "'=x", "it's", "-1+1"]
    frame = pd.DataFrame({"id": cells})
    write_table(frame, Path("t.csv"))
    write_table(frame, Path("t.parquet"))
    assert read_csv("t.csv")["id"].tolist() == ["'=1+1", "-1", "+2.5e3", "'-a", "'@x", "''=x", "it's", "'-1+1"]
    assert pd.read_parquet("t.parquet")["id"].tolist() == cells
