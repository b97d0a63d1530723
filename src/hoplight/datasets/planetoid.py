"""Cora and CiteSeer (Sen et al., 2008) with the public split (Yang et al., 2016)."""

import hashlib
import pickle
import warnings
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from hoplight.data import Columns, Dataset, GraphDataModule, assemble
from hoplight.data.sources import Archive, download, existing
from hoplight.data.splits import given_split
from hoplight.messages import UserError

# Loading a pickle runs code, so only these exact files are ever opened.
SHA256 = {
    "ind.cora.allx": "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
    "ind.cora.ally": "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
    "ind.cora.graph": "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
    "ind.cora.test.index": "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
    "ind.cora.tx": "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
    "ind.cora.ty": "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
    "ind.citeseer.allx": "2ac30345d95c9ec933a817ee0bdd6a5f077f8c184a20e696910192d534414668",
    "ind.citeseer.ally": "f704b2d986dde6c2669934de1f3ae5696a6cf9455c0f6b2646a2d135ea0a1c95",
    "ind.citeseer.graph": "d79a4ef9d3e7169aee8946145f6b7306e35bc79bffad26346cfb94e10e9912a7",
    "ind.citeseer.test.index": "2af990671580b6b2df5d158d1038f8292e30c9cd821b5453f399659b25b723d4",
    "ind.citeseer.tx": "539a8906a2da97628d212f2fdd668c109a8b3f0d36574b59e5d3fd5b5303da21",
    "ind.citeseer.ty": "55e5bd1ba1e733a04598753ad1a8d57957f4b8f89e74519f41f4f4938767e4ce",
}


class PlanetoidDataModule(GraphDataModule):
    """A citation graph with 20 training nodes a class.

    Args:
        name: Which one.
        path: A folder or zip archive that holds the ind.NAME.* files, in place of a download.
        normalize: Scale each paper's bag of words to sum to one.
    """

    reference_model = "gcn"
    url = "https://github.com/kimiyoung/planetoid/raw/master/data/{}"

    def __init__(
        self, name: Literal["cora", "citeseer"] = "cora", path: str | None = None, normalize: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.name, self.path, self.normalize = name, path, normalize

    def files(self) -> list[Path]:
        if self.path is not None:
            return [existing(self.path)]
        names = [name for name in SHA256 if name.startswith(f"ind.{self.name}.")]
        return [[download(self.url.format(name), f"{self.name}/{name}", SHA256[name]) for name in names][0].parent]

    def read(self, *files: Path) -> Dataset:
        archive = Archive(files[0])

        def load(part: str) -> Any:
            content = archive.read(name := f"ind.{self.name}.{part}")
            if hashlib.sha256(content).hexdigest() != SHA256[name]:
                raise UserError(
                    f"{archive.name(name)} has the wrong checksum and was not opened. Get {self.url.format(name)}."
                )
            with warnings.catch_warnings(action="ignore"):  # they name modules that NumPy and SciPy have since moved
                return (
                    np.array(content.split(), int) if part == "test.index" else pickle.loads(content, encoding="latin1")
                )

        test, words, labels = load("test.index"), load("allx").toarray(), load("ally")
        listed = np.concatenate([np.arange(len(words)), test])  # CiteSeer skips 15 nodes: no words, no label
        x, y = torch.zeros(test.max() + 1, words.shape[1]), torch.full((test.max() + 1,), -1)
        x[listed] = torch.from_numpy(np.vstack([words, load("tx").toarray()])).float()
        y[listed] = torch.from_numpy(np.vstack([labels, load("ty")]).argmax(1))
        if self.normalize:
            x /= x.sum(1, keepdim=True).clamp(min=1)
        pairs = [(node, other) for node, others in load("graph").items() for other in others if other != node]
        train = 20 * labels.shape[1]
        stage = given_split(
            archive.path, len(y), torch.arange(train), torch.arange(train, train + 500), torch.tensor(test)
        )
        classes = [str(number) for number in range(labels.shape[1])]
        about = {"name": self.name, "rows_sum_to_one": self.normalize}
        return assemble(archive.path, torch.tensor(pairs).T, Columns(x), y, classes, splits=stage[None], about=about)
