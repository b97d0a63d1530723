"""SMILES to atoms and bonds, by RDKit, on every core."""

import multiprocessing
import os
import sys
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from hoplight.lifetime import die_with
from hoplight.messages import require

ATOM = ("atom", "degree", "charge", "hydrogens", "hybridisation", "aromatic", "ring", "chirality")
BOND = ("bond", "conjugated", "stereo")
OGB_ATOM, OGB_BOND = tuple(f"node {i}" for i in range(9)), tuple(f"edge {i}" for i in range(3))
OGB_BOND_NAMES = {"0": "single", "1": "double", "2": "triple", "3": "aromatic"}
OGB_HYBRIDISATIONS = {"SP": 0, "SP2": 1, "SP3": 2, "SP3D": 3, "SP3D2": 4}
OGB_STEREO = {"STEREONONE": 0, "STEREOZ": 1, "STEREOE": 2, "STEREOCIS": 3, "STEREOTRANS": 4}
OGB_BOND_TYPES = {name.upper(): int(code) for code, name in OGB_BOND_NAMES.items()}
CHUNK = 500  # molecules
MAX_LENGTH, MAX_ATOMS = 10_000, 1000  # RDKit takes cubic time for a scaffold, and square memory for a large ring.


class Molecules(NamedTuple):
    sizes: np.ndarray  # atoms in each molecule; 0 if it is unreadable
    atoms: np.ndarray  # [atoms, ATOM]
    bonds: np.ndarray  # [bonds, molecule + its two atoms + BOND]
    scaffolds: list[str]
    canonical: list[str]  # the same text for every way of writing one molecule
    unreadable: dict[int, str]


def featurise(smiles: list[str], scaffolds: bool, explicit: bool = False, ogb: bool = False) -> Molecules:
    """`explicit` adds hydrogens as atoms and writes aromatic rings as single and double bonds.

    With `ogb`, the columns are those of OGB's molecule sets.
    """
    require("rdkit", "smiles")
    done = in_chunks(partial(_chunk, scaffolds=scaffolds, explicit=explicit, ogb=ogb), smiles, "Molecules")
    sizes, atoms, bonds = (np.concatenate([part[index] for part in done]) for index in range(3))
    unreadable = {row: why for part in done for row, why in part.unreadable.items()}
    cores, names = ([text for part in done for text in part[index]] for index in (3, 4))
    return Molecules(sizes, atoms, bonds, cores, names, unreadable)


def in_chunks(work: Any, smiles: list[str], title: str) -> list[Any]:
    """`work((first row, some molecules))` for every chunk."""
    jobs = [(start, smiles[start : start + CHUNK]) for start in range(0, len(smiles), CHUNK)]
    with ExitStack() as stack:
        apply: Any = map
        if len(jobs) > 4 and sys.platform == "linux":  # Only forked workers start fast enough to help.
            workers = min(len(os.sched_getaffinity(0)), len(jobs) // 2)
            pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), die_with, (os.getpid(),))
            apply = stack.enter_context(pool).map
        return list(tqdm(apply(work, jobs), title, len(jobs), unit_scale=CHUNK, delay=1, file=sys.stdout))


def _chunk(job: tuple[int, list[str]], scaffolds: bool, explicit: bool, ogb: bool) -> Molecules:
    from rdkit import Chem, rdBase

    atom_codes, bond_codes = (_ogb_atom, _ogb_bond) if ogb else (_atom, _bond)
    sizes, cores, names, unreadable = [], [], [], {}
    atoms: list[int] = []
    bonds: list[int] = []
    with rdBase.BlockLogs():
        for row, text in enumerate(job[1], start=job[0]):
            molecule: Any = Chem.MolFromSmiles(text) if text and not _too_large(text) else None
            if molecule is None:
                unreadable[row], molecule = _why(text), Chem.Mol()
            names.append(Chem.MolToSmiles(molecule) or f"row {row}")
            cores.append(Chem.MolToSmiles(Chem.MurckoDecompose(molecule), False) if scaffolds else "")
            if explicit:
                Chem.Kekulize(molecule := Chem.AddHs(molecule), True)
            sizes.append(molecule.GetNumAtoms())
            for atom in map(molecule.GetAtomWithIdx, range(sizes[-1])):  # faster than GetAtoms
                atoms += atom_codes(atom)
            for bond in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())):
                bonds += row, bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), *bond_codes(bond)
    atom_rows = np.array(atoms, np.int32).reshape(-1, len(OGB_ATOM if ogb else ATOM))
    bond_rows = np.array(bonds, np.int32).reshape(-1, 3 + len(OGB_BOND if ogb else BOND))
    return Molecules(np.array(sizes), atom_rows, bond_rows, cores, names, unreadable)


def _atom(atom: Any) -> tuple[int, ...]:
    counts = atom.GetAtomicNum(), atom.GetDegree(), atom.GetFormalCharge(), atom.GetTotalNumHs()
    return *counts, atom.GetHybridization(), atom.GetIsAromatic(), atom.IsInRing(), atom.GetChiralTag()


def _bond(bond: Any) -> tuple[int, ...]:
    return bond.GetBondType(), bond.GetIsConjugated(), bond.GetStereo()


def _ogb_atom(atom: Any) -> tuple[int, ...]:
    return (
        _position(atom.GetAtomicNum(), range(1, 119)),
        _position(int(atom.GetChiralTag()), range(4)),
        _position(atom.GetTotalDegree(), range(11)),
        _position(atom.GetFormalCharge(), range(-5, 6)),
        _position(atom.GetTotalNumHs(), range(9)),
        _position(atom.GetNumRadicalElectrons(), range(5)),
        OGB_HYBRIDISATIONS.get(atom.GetHybridization().name, len(OGB_HYBRIDISATIONS)),
        atom.GetIsAromatic(),
        atom.IsInRing(),
    )


def _ogb_bond(bond: Any) -> tuple[int, ...]:
    kind = OGB_BOND_TYPES.get(bond.GetBondType().name, len(OGB_BOND_TYPES))
    return kind, OGB_STEREO.get(bond.GetStereo().name, len(OGB_STEREO)), bond.GetIsConjugated()


def _position(value: int, listed: range) -> int:
    """OGB gives all values that it does not list the next position."""
    return value - listed.start if value in listed else len(listed)


def has_ogb_codes(node_columns: Iterable[str], edge_columns: Iterable[str]) -> bool:
    """Whether these are the categorical columns of OGB's molecule sets."""
    return tuple(node_columns) == OGB_ATOM and tuple(edge_columns) == OGB_BOND


def _too_large(text: str) -> bool:
    from rdkit import Chem

    loose = MAX_ATOMS < len(text) <= MAX_LENGTH and Chem.MolFromSmiles(text, sanitize=False)
    return len(text) > MAX_LENGTH or bool(loose and loose.GetNumAtoms() > MAX_ATOMS)


def _why(text: str) -> str:
    from rdkit import Chem

    if not text or _too_large(text):
        return f"more than {MAX_ATOMS:,} atoms or {MAX_LENGTH:,} characters" if text else "no SMILES"
    loose = Chem.MolFromSmiles(text, sanitize=False)
    problems = Chem.DetectChemistryProblems(loose) if loose else ()
    return problems[0].Message().strip() if problems else "not valid SMILES"


def value_names(column: str, values: list[str]) -> list[str]:
    """Words for RDKit's numbers, the same as MUTAG's where it has them."""
    from rdkit import Chem

    if column == "atom":
        return [Chem.GetPeriodicTable().GetElementSymbol(int(value)) for value in values]
    kinds: Any = {
        "bond": Chem.BondType,
        "hybridisation": Chem.HybridizationType,
        "chirality": Chem.ChiralType,
        "stereo": Chem.BondStereo,
    }
    return [str(kinds[column].values[int(value)]).lower() for value in values] if column in kinds else values
