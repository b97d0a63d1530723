"""--data.splits."""

import json
from pathlib import Path

import numpy as np
import pytest
import samples
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hoplight.data.split_files import as_listed
from hoplight.datasets.npz import NpzDataModule
from hoplight.datasets.table import TableDataModule
from hoplight.datasets.tu import TUDataModule
from hoplight.messages import UserError

FOLD = {"train": [*range(30)], "val": [*range(30, 45)], "test": [*range(45, 60)]}
ERRICA = {"test": FOLD["test"], "model_selection": [{"train": FOLD["train"], "validation": FOLD["val"]}]}


def split_in(file, **options):
    data = NpzDataModule(str(samples.npz()), splits=file, **options)
    return {stage: items.tolist() for stage, items in data.split.items()}


@pytest.mark.parametrize(
    "content",
    [[FOLD], FOLD | {"val": [*map(float, FOLD["val"])]}, [ERRICA], {name.title(): part for name, part in FOLD.items()}],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json(content, encoding):
    Path("folds.json").write_text(json.dumps(content, indent=1), encoding)
    assert split_in("folds.json") == FOLD


def test_npz_of_indices_or_masks():
    np.savez("one.npz", train=FOLD["train"], valid=np.array(FOLD["val"], float), test=np.array(FOLD["test"])[:, None])
    np.savez("masks.npz", **{name: np.isin(range(60), part) for name, part in FOLD.items()})
    np.savez("two.npz", train_idx=FOLD["train"], val=[FOLD["test"], FOLD["val"]], test=[FOLD["val"], FOLD["test"]])
    assert split_in("one.npz") == split_in("masks.npz") == split_in("two.npz", fold=1) == FOLD


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=5)
@given(st.permutations(range(60)))
def test_positions_are_rows_of_the_users_file(rows):
    fold = {stage: sorted(rows[position] for position in part) for stage, part in FOLD.items()}
    Path("folds.json").write_text(json.dumps([fold]))
    data = TableDataModule(**samples.tables(), splits="folds.json")
    in_the_file, ids = [row[0] for row in samples.rows()[0][1:]], data.dataset.item_ids()
    assert {ids[item] for item in data.split["test"]} == {in_the_file[row] for row in fold["test"]}
    assert as_listed(data.split, data.dataset) == fold


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FOLD | {"test": [0, 59]}, "another split too"),
        (FOLD | {"test": [60]}, "counted from 0"),
        (FOLD | {"test": [-1]}, "counted from 0"),
        (FOLD | {"test": ["a"]}, "whole numbers"),
        ([ERRICA | {"test": [45]}], "lists 46 items, and the data has 60"),
        ([], "no test items"),
    ],
)
def test_a_wrong_file_is_refused(content, cause):
    Path("folds.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match=f"folds.json.*{cause}"):
        split_in("folds.json")


def test_a_pickle_is_not_opened():
    np.savez("folds.npz", train=np.array([{}]), test=[1])
    with pytest.raises(UserError, match="pickle"):
        split_in("folds.npz")


def test_published_folds(real):
    file = real / "splits/PROTEINS_full_splits.json"
    data = TUDataModule(path=str(real / "tu/PROTEINS.zip"), splits=str(file), fold=7)
    fold = json.loads(file.read_text())[7]
    assert data.split["test"].tolist() == sorted(fold["test"])
    assert data.split["val"].tolist() == sorted(fold["model_selection"][0]["validation"])
