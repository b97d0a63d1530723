"""What a model and a task are given in a step: a PyG `Data` or `Batch` that also has the prepared graph.

Attributes are made when first read, and the reader gets a copy. So an unused one costs nothing, an edit never
reaches the data set, and the prepared graph is known to be right for as long as the edges are not edited.
"""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.data.storage import GlobalStorage

from hoplight.engine.graph import Graph
from hoplight.engine.ops.backend import not_compiled
from hoplight.engine.subgraph import Slice
from hoplight.messages import UserError

EDGES = ("edge_index", "edge_weight", "edge_attr")
Makers = dict[str, Callable[[], Any]]


class LazyDict(MutableMapping[str, Any]):
    def __init__(self, makers: Makers, originals: dict[str, Any]) -> None:
        self.makers, self.originals = makers, originals
        self.handed_out: dict[str, Any] = {}  # These may have been edited. None marks a deleted one.

    def original(self, name: str) -> Any:
        if name not in self.originals:
            self.originals[name] = self.makers[name]() if name in self.makers else None
        return self.originals[name]

    def __getitem__(self, name: str) -> Any:
        if name not in self.handed_out:
            value = self.original(name)
            self.handed_out[name] = value.clone() if isinstance(value, Tensor) else value
        if self.handed_out[name] is None:
            raise KeyError(name)
        return self.handed_out[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.handed_out[name] = value

    def __delitem__(self, name: str) -> None:
        self.handed_out[name] = None

    def __iter__(self) -> Iterator[str]:
        return (name for name, value in (self.makers | self.handed_out).items() if value is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __copy__(self) -> "LazyDict":
        other = LazyDict(self.makers, self.originals)
        other.handed_out = dict(self.handed_out)
        return other


class Share(NamedTuple):
    """One rank's share of a step."""

    targets: int = 0
    step_targets: int = 0  # on all ranks together
    split: bool = False  # Other ranks hold other rows of this step.
    spare: bool = False  # The step was too small to split, so this is a copy of rank 0's, and does not count.
    step_items: Any = None  # the items of all ranks, where a rank's nodes include those that others predict
    without_labels: bool = False  # It repeats the step before, but shows no known label. It is scored apart.


class GraphData(Data):
    """One graph. `y` has a row for each node that is to be predicted."""

    prepared: Any  # a `Graph`, sampled hops, or None
    item_ids: Tensor | None  # the data set's numbers of the nodes or graphs to predict
    output_rows: Tensor | None  # their rows in the model's output, if not all
    share: Share

    @classmethod
    def lazy(
        cls,
        makers: Makers,
        prepared: Any = None,
        item_ids: Tensor | None = None,
        output_rows: Tensor | None = None,
        share: Share = Share(),  # noqa: B008
        originals: dict[str, Any] | None = None,
    ) -> Self:
        data, store = object.__new__(cls), GlobalStorage()  # PyG's constructors would take a tenth of a small step.
        store._parent = data
        store._mapping = LazyDict(makers, {} if originals is None else originals)
        data.__dict__.update(_store=store, prepared=prepared, item_ids=item_ids, output_rows=output_rows, share=share)
        return data

    @classmethod
    def of(cls, values: dict[str, Any], **fields: Any) -> Self:
        data = cls.lazy({}, **fields)
        data._store._mapping.update(values)
        return data

    def fresh(self) -> Self:
        """The same step again, without any edits."""
        values = self._store._mapping
        return self.lazy(values.makers, self.prepared, self.item_ids, self.output_rows, self.share, values.originals)

    def with_attribute(self, name: str, make: Callable[[], Any]) -> Self:
        """The same step, with one more attribute."""
        makers = self._store._mapping.makers | {name: make}
        return self.lazy(makers, self.prepared, self.item_ids, self.output_rows, self.share)

    def clone_shallow(self) -> Self:
        return self.of(dict(self), output_rows=self.output_rows, share=self.share)

    def original(self, name: str) -> Any:
        """The attribute as the loader made it. It must not be changed."""
        return self._store._mapping.original(name)

    def peek(self, name: str) -> Any:
        """The attribute without the cost of a copy, or None. It must not be changed."""
        return self._store._mapping.handed_out[name] if self.edited(name) else self.original(name)

    def was_read(self, name: str) -> bool:
        return self._store._mapping.originals.get(name) is not None

    def edited(self, name: str) -> bool:
        if name not in self._store._mapping.handed_out:
            return False
        now, before = self._store._mapping.handed_out[name], self.original(name)
        if isinstance(now, Tensor) and isinstance(before, Tensor):
            alike = now.dtype == before.dtype and now.device == before.device and not now.requires_grad
            return not (alike and torch.equal(now, before))
        return now is not before

    def edges_edited(self) -> bool:
        return any(map(self.edited, EDGES))

    @property
    @not_compiled
    def graph(self) -> Any:
        """The prepared graph of the edges as they are now."""
        if self.prepared is not None and not self.edges_edited():
            return self.prepared
        if self.prepared is not None and self.original("edge_index") is None:
            raise UserError(
                "The edges of a sampled or partitioned step cannot be edited. Edit them in --data.train_transform."
            )
        if self.edge_weight is not None and self.edge_weight.requires_grad:
            raise UserError("data.graph gives edge weights no gradient. Give the layer edge_index and edge_weight.")
        return Graph.from_edges(self.edge_index, len(self.peek("x")), self.edge_weight, self.edge_attr)

    def __deepcopy__(self, memo: Any) -> Self:
        return self.clone()

    def __reduce__(self) -> Any:
        """It is saved as PyG's own class, which any process can load."""
        return Data.from_dict, (dict(self),)


class _BothKinds(type(Data), type(Batch)):  # type: ignore[misc]
    """PyG's two classes have a metaclass each."""


class GraphBatch(GraphData, Batch, metaclass=_BothKinds):
    """Several graphs. `y` has a row for each."""

    @property
    def num_graphs(self) -> int:
        return len(self.peek("ptr")) - 1 if self.item_ids is None else len(self.item_ids)

    def has_empty_graph(self) -> bool:
        if isinstance(self.prepared, Slice) and not self.edited("ptr"):  # Its loader knows, so no GPU is waited for.
            return self.prepared.has_empty_graph
        return bool((self.peek("ptr").diff() == 0).any())

    def __len__(self) -> int:
        return self.num_graphs

    def __getitem__(self, index: Any) -> Any:
        return self._store[index] if isinstance(index, str) else Batch.__getitem__(self, index)

    def get_example(self, index: int) -> Data:
        """One graph with its nodes' and edges' attributes, and its row of those that have one for each graph."""
        index %= self.num_graphs
        whole = Data.from_dict({name: value for name, value in self if name not in ("batch", "ptr")})
        example = whole.subgraph(self.batch == index)
        for name, value in whole:
            if example[name] is value and hasattr(value, "__len__") and len(value) == self.num_graphs:
                example[name] = value[index : index + 1] if isinstance(value, Tensor) else value[index]
        return example


def attribute(data: Data, name: str) -> Any:
    """The attribute, or None, for code that only reads it. `data.x` would be a copy."""
    return data.peek(name) if isinstance(data, GraphData) else getattr(data, name, None)
