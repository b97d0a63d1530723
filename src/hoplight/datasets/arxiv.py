"""ogbn-arxiv (Hu et al., 2020; Microsoft Academic Graph; ODC-BY): papers, citations and subject areas."""

import csv
import hashlib
from pathlib import Path
from typing import Any

from hoplight.data import Dataset
from hoplight.data.sources import Archive, download
from hoplight.datasets.ogb import OGBDataModule


class ArxivDataModule(OGBDataModule):
    """ogbn-arxiv, with the official split by time.

    Args:
        path: OGB's arxiv.zip or its folder, in place of a download.
        features: Need the node features. Label propagation does not.
    """

    reference_model = "gcn"
    url = "https://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip"
    sha256 = "49f85c801589ecdcc52cfaca99693aaea7b8af16a9ac3f41dd85a5f3193fe276"

    def __init__(self, path: str | None = None, features: bool = True, **kwargs: Any) -> None:
        super().__init__(path=path, task="classification", **kwargs)
        self.features = features

    def files(self) -> list[Path]:
        return super().files() if self.path else [download(self.url, "arxiv.zip", self.sha256)]

    def read(self, *files: Path) -> Dataset:
        archive = Archive(files[0])
        if self.features:
            archive.find("raw/node-feat.csv*")  # degree features in their place would not be arxiv
        mapping = "mapping/labelidx2arxivcategeory.csv*"  # sic
        lines = archive.read(mapping).decode(errors="replace").splitlines()[1:]
        names = [row[-1] for row in csv.reader(lines) if row]
        dataset = self.read_archive(archive, names)
        official = False
        if files[0].is_file():
            with files[0].open("rb") as file:
                official = hashlib.file_digest(file, "sha256").hexdigest() == self.sha256
        dataset.about |= {"name": "ogbn-arxiv", "official": official}
        return dataset
