"""The peer's data, read without hoplight."""

import io
import shutil
import zipfile

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid, TUDataset
from torch_geometric.transforms import NormalizeFeatures
from torch_geometric.utils import to_undirected


def read_ogb(path, cache):
    if not (saved := cache / f"{path.stem}.pt").exists():
        with zipfile.ZipFile(path) as archive:

            def read(ending):
                member = next(name for name in archive.namelist() if name.endswith(f"/{ending}.csv.gz"))
                return torch.tensor(pd.read_csv(archive.open(member), header=None, compression="gzip").to_numpy())

            x, y, edges = read("node-feat").float().contiguous(), read("node-label")[:, 0], read("edge").T
            parts = {
                "train_mask": read("train")[:, 0],
                "val_mask": read("valid")[:, 0],
                "test_mask": read("test")[:, 0],
            }
            torch.save({"x": x, "y": y, "edge_index": to_undirected(edges), **parts}, saved)
    return Data(**torch.load(saved))


def read_planetoid(path, cache):
    if not (cache / path.name).exists():
        shutil.copytree(path, cache / path.name)
        (cache / path.name).chmod(0o755)
    return NormalizeFeatures()(Planetoid(cache, path.name)[0])


def read_photo(path, cache):
    with zipfile.ZipFile(path) as archive:
        arrays = np.load(io.BytesIO(archive.read(next(name for name in archive.namelist() if name.endswith(".npz")))))
    edges, x = (
        csr_array(tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr")), arrays[f"{name}_shape"])
        for name in ("adj", "attr")
    )
    edge_index = to_undirected(torch.tensor(np.stack(edges.nonzero())).long())
    masks = dict(zip(["train_mask", "val_mask", "test_mask"], map(torch.tensor, random_split(x.shape[0])), strict=True))
    return Data(torch.tensor(x.toarray()).float(), edge_index, y=torch.tensor(arrays["labels"]).long(), **masks)


def read_tu(path, cache):
    raw = cache / path.stem / "raw"
    if not raw.exists():
        shutil.unpack_archive(path, cache / "unpacked")
        shutil.copytree(cache / "unpacked" / path.stem, raw)
    return list(TUDataset(cache, path.stem))  # Slicing the data set again for each batch would be slower.


def read_molecules(path, cache):
    """One of OGB's sets, with one-hot features."""

    def read(name):
        return torch.tensor(pd.read_csv(next(path.glob(f"raw/{name}.csv*")), header=None).to_numpy())

    def one_hot(codes):
        return torch.cat([F.one_hot(column.unique(return_inverse=True)[1]) for column in codes.T], dim=1).float()

    nodes, edges = (read(f"num-{what}-list")[:, 0].tolist() for what in ("node", "edge"))
    parts = one_hot(read("node-feat")).split(nodes), read("edge").split(edges), one_hot(read("edge-feat")).split(edges)
    return [
        Data(x, *to_undirected(pairs.T, bonds, len(x)), y=y)
        for x, pairs, bonds, y in zip(*parts, read("graph-label"), strict=True)
    ]


def random_split(count):
    order = torch.randperm(count).tolist()
    return order[count // 5 :], order[: count // 10], order[count // 10 : count // 5]


ONE_GRAPH = {"ogb": read_ogb, "planetoid": read_planetoid, "photo": read_photo, "photo-deep": read_photo}
MANY_GRAPHS = {"MUTAG": read_tu, "tu": read_tu, "molecules": read_molecules}
