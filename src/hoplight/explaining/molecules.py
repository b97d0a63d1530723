"""The atoms and bonds of one molecule, in words."""

from hoplight.data import Dataset
from hoplight.data.molecules import OGB_BOND_NAMES, has_ogb_codes, value_names
from hoplight.data.spec import Spec
from hoplight.messages import is_installed


def bond_orders(dataset: Dataset, item: int, pairs: list[list[int]]) -> list[str | None] | None:
    """Such as "double", for each pair of the molecule's atoms. None if the data does not say."""
    edges = dataset.edges
    if dataset.graph_ptr is None or edges is None or edges.codes is None:
        return None
    if "bond" in edges.categories:
        column, names = list(edges.categories).index("bond"), edges.categories["bond"]
    elif has_ogb_codes(dataset.nodes.categories, edges.categories) and dataset.smiles is not None:
        column, names = 0, [OGB_BOND_NAMES.get(code, "other") for code in edges.categories["edge 0"]]
    else:
        return None
    first, last = dataset.graph_ptr[item : item + 2].tolist()
    found = {}
    for target in range(first, last):
        for entry in range(dataset.ptr[target] + 1, dataset.ptr[target + 1]):  # A row begins with its self-loop.
            found[int(dataset.col[entry]) - first, target - first] = names[edges.codes[entry, column]]
    return [found.get((source, target)) for source, target in pairs]


def element_symbols(types: list[str], dataset: Dataset, spec: Spec) -> list[str]:
    """OGB gives an atom its atomic number less one. Other types stay as they are."""
    edges = spec["edges"]["categories"] if spec["edges"] else {}
    if not (has_ogb_codes(spec["nodes"]["categories"], edges) and dataset.smiles is not None and is_installed("rdkit")):
        return types
    return [value_names("atom", [str(int(code) + 1)])[0] if code.isdigit() and code != "118" else "?" for code in types]
