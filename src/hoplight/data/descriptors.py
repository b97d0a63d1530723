"""Numbers that describe whole molecules: RDKit's descriptors, and Morgan fingerprints."""

from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hoplight.data.cache import cached, digest
from hoplight.data.columns import Columns, Encoding
from hoplight.data.molecules import in_chunks
from hoplight.messages import UserError, require

# These would take more time than all the others together, and some overflow on large molecules.
SLOW = ("qed", "BCUT2D", "Ipc", "AvgIpc", "BertzCT", "Chi3", "Chi4", "BalabanJ", "Kappa3", "SPS", "FpDensity")
BITS = 1024
LIMIT = 4  # standard deviations; a rare fragment would otherwise be a huge input


def fit_descriptors(smiles: list[str], train: Tensor) -> Encoding:
    return _columns(describe(smiles)).fit(train)


def encode_molecules(smiles: list[str], encoding: Encoding) -> Tensor:
    """[molecules, descriptors + BITS]: standardised descriptors, then the logarithm of the Morgan counts."""
    described = describe(smiles)
    scaled = _columns(described).encode(encoding).clamp_(-LIMIT, LIMIT)
    return torch.cat([scaled, described["morgan"].float().log1p_()], dim=1)


def _columns(described: dict[str, Any]) -> Columns:
    return Columns(described["descriptors"], described["names"], scale=True)


def describe(smiles: list[str]) -> dict[str, Any]:
    """The descriptors' `names`, the `descriptors` on a logarithmic scale, and `morgan` counts. "" gives gaps."""
    if not smiles:
        raise UserError(
            "The model takes descriptors, which need SMILES, and this data has none. Give a file of SMILES."
        )
    require("rdkit", "smiles")

    def compute() -> dict[str, Any]:
        descriptors, morgan = zip(*in_chunks(_chunk, smiles, "Descriptors"), strict=True)
        values = torch.from_numpy(np.concatenate(descriptors)).asinh().float()
        return {
            "names": list(_functions()),
            "descriptors": values.masked_fill(values.isinf(), torch.nan),
            "morgan": torch.from_numpy(np.concatenate(morgan)),
        }

    return cached("descriptors", digest([smiles, Path(__file__), metadata.version("rdkit")]), compute)


def _functions() -> dict[str, Any]:
    from rdkit.Chem import Descriptors

    return {name: function for name, function in Descriptors.descList if not name.startswith(SLOW)}


def _chunk(job: tuple[int, list[str]]) -> tuple[np.ndarray, np.ndarray]:
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdFingerprintGenerator

    smiles, functions = job[1], _functions().values()
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=BITS)
    descriptors, morgan = np.full((len(smiles), len(functions)), np.nan), np.zeros((len(smiles), BITS), np.uint8)
    with rdBase.BlockLogs():
        for row, text in enumerate(smiles):
            if text and (molecule := Chem.MolFromSmiles(text)):
                descriptors[row] = [function(molecule) for function in functions]
                morgan[row] = generator.GetCountFingerprintAsNumPy(molecule).clip(max=255)
    return descriptors, morgan
