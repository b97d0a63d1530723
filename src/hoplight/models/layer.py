"""The base class through which a layer opts in to the prepared graph."""

from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from hoplight.engine.ops.linear import linear
from hoplight.graph import Features


class Layer(MessagePassing):
    """A PyG layer whose `forward(x, edge_index)` also takes a `Graph` in place of `edge_index`.

    Given an `edge_index` it passes messages edge by edge: that is its definition. Given a `Graph` it
    must compute the same through the graph's methods, and return one row for each target. That is
    all it takes to run on batches, sampled hops and partitions.
    """

    sparse_input = False  # True if x is only ever given to `Linear` or, with a weight, to `Graph.aggregate`


class Linear(nn.Linear):
    """`nn.Linear` that also takes sparse features, and can add its result `onto` a tensor in place."""

    def forward(self, x: Features, onto: Tensor | None = None) -> Tensor:
        return linear(x, self.weight, self.bias, onto)
