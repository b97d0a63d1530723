"""The base class through which a layer opts in to the prepared graph."""

import functools
import inspect
from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import add_self_loops, remove_self_loops

from hoplight.engine.edges import Edges
from hoplight.engine.ops.gradients import has_hooks
from hoplight.engine.ops.linear import Linear as Linear
from hoplight.graph import FusedEdges, Graph
from hoplight.messages import UserError

STEPS = {"message", "aggregate", "update", "edge_update", "message_and_aggregate"}


class Layer(MessagePassing):
    """A PyG layer whose `forward(x, edge_index)` also takes a `Graph` in place of `edge_index`.

    Given an `edge_index` it passes messages edge by edge: that is its definition. Given a `Graph` it
    must compute the same through the graph's methods, and return one row for each target. That is
    all it takes to run on batches, sampled hops and partitions.
    """

    sparse_input: Any = False  # True if x is only ever given to `Linear` or, with a weight, to `Graph.aggregate`.
    _forward_is_current = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "forward" in vars(cls) and "sparse_input" not in vars(cls):
            cls.sparse_input = False  # The parent's promise was about the parent's forward.
        nearest = next(vars(base) for base in cls.__mro__ if vars(base).keys() & {"forward", *STEPS})
        cls._forward_is_current = "forward" in nearest

    def edges(
        self, x: Any, edge_index: Tensor | Graph, edge_attr: Tensor | None = None, self_loops: bool = False
    ) -> Edges:
        """Scores, softmax, sums and max over either kind of graph, so that a layer made of them is written once.

        With `self_loops`, every node has exactly one edge from itself, and there is no `edge_attr`.
        """
        if isinstance(edge_index, Graph):
            return FusedEdges(edge_index, self_loops)
        on_messages = self.explain_message if self.explain else None
        if self_loops:
            looped, _ = add_self_loops(remove_self_loops(edge_index)[0], num_nodes=x.size(0))
            return Edges(looped, x.size(0), None, on_messages)
        return Edges(edge_index, x.size(0), edge_attr, on_messages)

    def can_fuse(self) -> bool:
        """False if a subclass, a hook or an explainer changes a step that the Graph branch of `forward` skips."""
        watched = self._message_forward_hooks or self._message_forward_pre_hooks or self._aggregate_forward_hooks
        if watched or self._explain or not self._forward_is_current:
            return False
        return not any(map(has_hooks, filter(None, self._modules.values())))

    def __call__(self, x: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(edge_index, Graph) and not self.can_fuse():
            if not edge_index.is_closed:
                raise UserError(f"{type(self).__name__} has hooks, which a sampled or partitioned step cannot run.")
            edges = dict(edge_index.edges)
            edge_index = edges.pop("edge_index")
            kwargs = {name: edges[name] for name in edges.keys() & forward_arguments(self)} | kwargs
        return super().__call__(x, edge_index, *args, **kwargs)


def forward_arguments(module: nn.Module) -> dict[str, inspect.Parameter]:
    return named_arguments(type(module).forward)


@functools.cache
def named_arguments(method: Any) -> dict[str, inspect.Parameter]:
    _, *arguments = inspect.signature(method).parameters.values()
    return {a.name: a for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)}
