"""Reads a source once: the parsed data set is cached under its files' content, its options and its reader's code."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hoplight.data.attributes import Attribute
from hoplight.data.cache import cached, digest
from hoplight.data.columns import Columns
from hoplight.data.dataset import Dataset

PACKAGE = Path(__file__).parent.parent


def cache_key(read: Callable[..., Dataset], files: list[Path], options: Any) -> str:
    if not files:
        return ""
    code = [*PACKAGE.glob("data*/**/*.py"), PACKAGE / "engine/graph.py"]
    code = sorted(filter(Path.is_file, [*code, Path(inspect.getfile(read))]))  # a notebook's cell is no file
    content = [
        [(str(p.relative_to(f)), digest([p])) for p in sorted(f.rglob("*")) or [f] if p.is_file()] for f in files
    ]
    return digest([*code, content, options])


def parsed(read: Callable[..., Dataset], files: list[Path], key: str) -> Dataset:
    """`read(*files)`. With no files there is nothing to key on, so nothing is cached."""
    plain = cached("data", key, lambda: _plain(read(*files))) if files else _plain(read())
    columns = {name: Columns(**plain[name]) for name in ("nodes", "edges", "graphs") if plain[name]}
    attributes = {name: Attribute(**fields) for name, fields in plain["attributes"].items()}
    return Dataset(**plain | columns | {"attributes": attributes})


def _plain(data: Dataset) -> dict[str, Any]:
    """As tensors and plain values, with the hashes filled in."""
    plain = {name: vars(value) if isinstance(value, Columns) else value for name, value in vars(data).items()}
    attributes = {name: attribute.plain() for name, attribute in data.attributes.items()}
    features = [value for columns in (data.nodes, data.edges) if columns for value in vars(columns).values()]
    y = data.y.float() if data.y.is_floating_point() else data.y
    content = [data.ptr, data.col, *data.entries.values(), *features, y, data.classes, data.graph_ptr]
    hashes = {"data_hash": digest(content)}
    if data.graphs or y.dtype != data.y.dtype:
        hashes["details_hash"] = digest([data.y, *(vars(data.graphs).values() if data.graphs else ())])
    if attributes:
        hashes["attributes_hash"] = digest(
            [*attributes, *(v for fields in attributes.values() for v in fields.values())]
        )
    return plain | {"attributes": attributes, "hashes": hashes}
