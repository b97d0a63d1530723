"""What a data set is called in tables, folders and TensorBoard."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# These name a kind of file, and not a data set.
READERS = re.compile(r"tu|ogb|smiles|table|npz|pyg|TUDataset|(TU|OGB|Smiles|Table|Npz|PyG)DataModule", re.IGNORECASE)
SUFFIXES = re.compile(r"(\.[a-z][a-z0-9]{1,6})?(\.gz)?$", re.IGNORECASE)
EDGE_WORDS = re.compile(r"(^|[-_. ])(edges?|edge[-_]?list|links)$", re.IGNORECASE)
STORED_ARRAYS = re.compile(r"(data-)?((?P<name>.+)-)?[0-9a-f]{24}\.npz")  # This is how PyG objects are saved.


def data_name(asked: str, options: Mapping[str, Any]) -> str:
    """`asked` is the short name of what --data gave."""
    named = options.get("data.name") or (options.get("data.source_args") or {}).get("name")
    if not (READERS.fullmatch(asked) or named and options.get("data.source")):
        return asked
    if named:
        return str(named)
    file = options.get("data.path") or options.get("data.edges")
    if not file:
        return asked
    path = Path(file)
    if stored := STORED_ARRAYS.fullmatch(path.name):
        return stored["name"] or asked
    stem = path.name if path.is_dir() else SUFFIXES.sub("", path.name, count=1)
    return EDGE_WORDS.sub("", stem) or path.parent.name or asked
