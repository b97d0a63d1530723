"""What would make a test score too good: a copy of the target as a feature, or a split other than the user's."""

from pathlib import Path

import numpy as np
import pytest
import samples
import torch

import hoplight
from hoplight.datasets.npz import NpzDataModule
from hoplight.datasets.pyg import PyGDataModule
from hoplight.datasets.table import TableDataModule
from hoplight.messages import UserError

CLASS = np.arange(60) % 3
STAGES = ["Train"] * 39 + [""] + ["valid"] * 12 + ["test"] * 8
PRICE = np.random.default_rng(0).lognormal(size=60).round(4)


def write(**columns):
    nodes = [[row[0], row[1]] for row in samples.rows()[0]]
    for name, cells in columns.items():
        nodes = [[*row, cell] for row, cell in zip(nodes, [name, *cells], strict=True)]
    return samples.tables(nodes)


def read(options=None, **columns):
    """The feature columns that are used, and what the run says."""
    dataset = TableDataModule(**write(**columns), **options or {}).dataset
    return [*dataset.nodes.names, *dataset.nodes.categories], " ".join(dataset.notes)


@pytest.mark.parametrize(
    "target, y, name, copy",
    [
        ("label", CLASS, "label_name", np.array(["cat", "dog", "eel"])[CLASS]),
        ("label", CLASS, "label_name", [*np.array(["cat", "dog", "eel"])[CLASS[:40]], *[""] * 20]),
        ("label", CLASS, "label_name", ["cat.", *np.array(["cat", "dog", "eel"])[CLASS[1:]]]),
        ("label", [*CLASS[:40], *[""] * 20], "ClassId", 7 - CLASS),
        ("topic", CLASS, "topic_is_2", CLASS == 2),
        ("price", PRICE, "log price", np.log(PRICE)),
        ("price", PRICE, "priceRank", (-PRICE).argsort().argsort() // 6),
    ],
)
def test_a_copy_is_left_out_unless_asked_for(target, y, name, copy):
    used, said = read({"target": target}, **{target: y, name: copy})
    assert used == ["size"] and f"{name!r}, which restates" in said
    assert read({"target": target, "features": [name]}, **{target: y, name: copy})[0] == [name]


def test_a_like_name_alone_is_kept():
    assert read({"target": "price"}, price=PRICE, last_price=PRICE[::-1])[0] == ["size", "last_price"]


@pytest.mark.parametrize(
    "y, leak",
    [
        (CLASS, 2 * CLASS),
        (CLASS, ["dog", *np.array(["cat", "dog", "eel"])[CLASS[1:]]]),
        (CLASS, CLASS + PRICE / 100),
        (CLASS % 2, np.where(CLASS % 2, PRICE.astype(str), "")),
        (PRICE, np.log(PRICE)),
    ],
    ids=["renumbered", "with a typo", "with noise", "by its gaps", "logarithm"],
)
def test_a_copy_under_any_other_name_stops_until_the_user_settles_it(y, leak):
    with pytest.raises(UserError, match="'colour' all but determines"):
        read(label=y, colour=leak)
    assert read({"ignore": "colour"}, label=y, colour=leak)[0] == ["size"]
    assert read({"features": "colour"}, label=y, colour=leak)[0] == ["colour"]


def test_a_measurement_that_a_threshold_divides_is_a_feature():
    assert read(label=(PRICE > 1).astype(int), body_mass_index=PRICE)[0] == ["size", "body_mass_index"]


@pytest.mark.parametrize("copied", [True, False])
def test_a_node_label_is_a_feature_unless_it_is_the_graphs(copied):
    graphs = [["graph", "label"], *([f"g{g}", g % 3] for g in reversed(range(30)))]
    nodes = [[f"g{g}", n, g + n / 9, (g + n * (not copied)) % 3] for n in range(3) for g in range(30)]
    edges = [["graph", "from", "to"], *([f"g{g}", 0, 1] for g in range(30))]
    files = samples.tables([["graph", "id", "f", "label"], *nodes], edges)
    dataset = TableDataModule(**files, graphs=samples.write_rows("graphs.csv", graphs)).dataset
    assert dataset.nodes.names == (["f"] if copied else ["f", "label"])


@pytest.mark.parametrize("name", ["split", "set", "Role"])
def test_a_split_is_found_by_its_values(name):
    files = write(label=CLASS, **{name: STAGES}, travel=["train"] * 30 + ["test", "bus"] * 15)
    for option, counts in (None, [39, 12, 8]), ("random", [48, 6, 6]):
        data = TableDataModule(**files, split=option)
        assert [len(items) for items in data.split.values()] == counts
        assert list(data.dataset.nodes.categories) == ["travel"]
    with pytest.raises(UserError, match=f"row 2: {name} 'trian'"):
        read(label=CLASS, **{name: ["trian", *STAGES[1:]]})


@pytest.mark.parametrize("form, val", [("{}_idx", "valid"), ("idx_{}", "val"), ("{}_mask", "valid")])
def test_arrays_give_their_split_under_any_usual_name(form, val):
    parts = torch.randperm(60).split([20, 25, 15])
    given = [torch.isin(torch.arange(60), part) if "mask" in form else part for part in parts]
    arrays = dict(zip(map(form.format, ["train", val, "test"]), given, strict=True))
    for data in NpzDataModule(str(samples.npz(**arrays))), PyGDataModule(samples.communities().update(arrays)):
        assert [items.tolist() for items in data.split.values()] == [sorted(part.tolist()) for part in parts]


def test_a_test_mask_alone_is_kept_out_of_training():
    split = NpzDataModule(str(samples.npz(test_mask=np.arange(60) < 15))).split
    assert split["test"].tolist() == list(range(15)) and len(split["train"]) + len(split["val"]) == 45


def test_a_split_of_graphs_in_the_node_table_is_refused():
    nodes = [["graph", "id", "split"], *([n // 2, n, "train" if n < 40 else "test"] for n in range(60))]
    graphs = samples.write_rows("graphs.csv", [["graph", "label"], *([g, g % 2] for g in range(30))])
    files = samples.tables(nodes, [["from", "to"], [0, 1]]) | {"graphs": graphs}
    with pytest.raises(UserError, match="nodes.csv holds a split.*graphs.csv"):
        TableDataModule(**files).train_dataloader()
    assert len(TableDataModule(**files, split="random").split["test"]) == 3


@pytest.mark.parametrize("finished", [True, False])
def test_predict_gives_no_test_score_once_the_split_has_changed(finished, capsys):
    samples.train("--data=table", "--model=gcn", out="run", data=write(label=CLASS, split=STAGES))
    if not finished:
        Path("run/result.json").unlink()
    frames = []
    for stages, tested in (STAGES, True), (STAGES[::-1], False):
        write(label=CLASS, split=stages)
        capsys.readouterr()
        frames.append(hoplight.predict("run"))
        assert ("test/acc" in capsys.readouterr().out) == tested
    assert frames[0].equals(frames[1])
