"""NumPy archives: edges and masks (Platonov et al., 2023), CSR arrays (Shchur et al., 2018), or PyG's names."""

import io
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hoplight.data import Columns, Dataset, assemble
from hoplight.data.sources import MAX_BYTES, Archive
from hoplight.data.split_files import SPLIT_NAMES, splits_in_arrays
from hoplight.data.targets import from_numbers, no_labels, without_marks
from hoplight.datasets.extras import extra_attributes
from hoplight.datasets.file import FileDataModule
from hoplight.messages import UserError

FEATURES, LABELS = ("x", "node_features", "features", "attr_matrix"), ("y", "node_labels", "labels")
CSR = [f"{name}_{part}" for name in ("adj", "attr") for part in ("data", "indices", "indptr", "shape")]
KNOWN = {*FEATURES, *LABELS, *CSR, *chain(*SPLIT_NAMES), "edge_index", "edges", "graph_sizes", "num_nodes"}


class NpzDataModule(FileDataModule):
    """Arrays in an .npz file. Features are used as they are."""

    def read(self, *files: Path) -> Dataset:
        archive = Archive(files[0])
        if archive.matches("*.npz"):
            archive = Archive(Path(archive.name("*.npz")), io.BytesIO(archive.read("*.npz")))
        arrays, skipped = {}, []
        for member in archive.matches("*.npy"):
            try:
                arrays[member[:-4]] = np.load(io.BytesIO(archive.read(member)), allow_pickle=False)
            except (ValueError, EOFError, MemoryError):  # such as the dictionaries that some of these files carry
                skipped.append(member[:-4])
        if needed := [
            name for name in skipped if not name.startswith(("idx_to", "metadata")) and not name.endswith("names")
        ]:
            raise UserError(
                f"{archive.path}: {needed[0]} is damaged or a pickle, which is never opened. Save plain arrays."
            )
        return self.from_arrays(archive.path, arrays)

    def from_arrays(self, origin: object, arrays: Mapping[str, np.ndarray]) -> Dataset:
        try:
            return self._assemble(origin, arrays)
        except (LookupError, ValueError, TypeError) as error:
            raise UserError(
                f"{origin}: the arrays do not fit together ({error}). See the layouts in docs/data.md."
            ) from None

    def _assemble(self, origin: object, arrays: Mapping[str, np.ndarray]) -> Dataset:
        def get(*names: str) -> Any:
            return next((torch.tensor(arrays[name]) for name in names if name in arrays), None)

        x, weight, sizes = get(*FEATURES), get("edge_weight"), get("graph_sizes")
        if "attr_data" in arrays:
            if 4 * np.prod(arrays["attr_shape"], dtype=float) > MAX_BYTES:
                raise UserError(
                    f"{origin}: the features would take over a quarter of memory. Use fewer, or a larger machine."
                )
            x = torch.from_numpy(_csr(arrays, "attr").astype("float32").toarray())
        if "adj_data" in arrays:
            matrix = _csr(arrays, "adj").tocoo()
            edge_index = torch.tensor(np.stack([matrix.row, matrix.col]))
            weight = torch.tensor(matrix.data) if (matrix.data != 1).any() else None
        elif (edge_index := get("edge_index")) is None:
            edge_index = torch.tensor(arrays["edges"])
            edge_index = edge_index.T if edge_index.shape[1:] == (2,) else edge_index
        if edge_index.dim() != 2 or len(edge_index) != 2:
            raise UserError(f"{origin}: edge_index has shape {list(edge_index.shape)}, not [2, edges]. Transpose it.")
        if (edge_index != edge_index.long()).any():
            raise ValueError("edges must be whole numbers")

        if self.reads_links:
            return self._without_labels(origin, arrays, x, edge_index, weight)
        y = get(*LABELS)
        if y is None and not self.trained:
            raise UserError(f"{origin} has no labels. Store them as y, node_labels or labels, or give --task link.")
        nodes = len(x) if x is not None else int(arrays["num_nodes"]) if "num_nodes" in arrays else len(y)
        if y is None:
            width = 1 if self.trained["kind"] == "classes" else len(self.trained["classes"])  # type: ignore[index]
            y = torch.full((nodes if sizes is None else len(sizes), width), torch.nan)
        elif self.missing is not None or not self.trained:
            y = without_marks(origin, y, self.task, self.missing)
        groups = get("batch")  # Many graphs with a label on each node are one graph, split by its parts.
        if sizes is not None and len(y) == nodes != len(sizes):
            groups, sizes = torch.repeat_interleave(sizes), None
            arrays = {**arrays, "batch": groups.numpy()}
        names = arrays["class_names"].astype(str).tolist() if "class_names" in arrays else None
        targets = from_numbers(origin, y, self.task, self.trained, class_names=names)

        dataset = assemble(
            origin,
            edge_index,
            _columns(x, "node", sizes is not None) or nodes,
            **targets,
            graph_sizes=sizes,
            edge_weight=weight,
            edges=_columns(get("edge_attr"), "edge", sizes is not None),
            directed=self.directed,
            groups=groups if sizes is None else None,
            splits=splits_in_arrays(origin, arrays, len(y)),
        )
        others = {name: values for name, values in arrays.items() if name not in KNOWN}
        graph_sizes = torch.tensor([nodes]) if sizes is None else sizes.long()
        return replace(dataset, attributes=extra_attributes(others, edge_index.long(), graph_sizes, self.directed))

    def _without_labels(self, origin: object, arrays: Any, x: Any, edge_index: Tensor, weight: Any) -> Dataset:
        if len(arrays.get("graph_sizes", ())) > 1:
            raise UserError(f"{origin} holds many graphs, but links are predicted within one. Drop --task link.")
        sizes = [len(arrays[name]) for name in (*FEATURES, *LABELS) if name in arrays]
        nodes = len(x) if x is not None else int(arrays.get("num_nodes", max([int(edge_index.max()) + 1, *sizes])))
        edge_attr = torch.tensor(arrays["edge_attr"]) if "edge_attr" in arrays else None
        dataset = assemble(
            origin,
            edge_index,
            _columns(x, "node", False) or nodes,
            **no_labels(nodes),
            edge_weight=weight,
            edges=_columns(edge_attr, "edge", False),
            directed=self.directed,
        )
        others = {name: values for name, values in arrays.items() if name not in KNOWN}
        attributes = extra_attributes(others, edge_index.long(), torch.tensor([nodes]), self.directed)
        return replace(dataset, attributes=attributes)


def _csr(arrays: Mapping[str, np.ndarray], name: str) -> Any:
    from scipy.sparse import csr_array

    matrix = csr_array(
        tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr")), tuple(arrays[f"{name}_shape"])
    )
    matrix.check_format(full_check=True)
    return matrix


def _columns(values: Tensor | None, what: str, many: bool) -> Columns | None:
    return (
        None
        if values is None
        else Columns.from_matrix(values.flatten(1) if values.dim() > 1 else values[:, None], what, many)
    )
