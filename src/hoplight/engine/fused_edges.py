"""The operations of `Edges` on a prepared graph. None stores a row of features for each edge, forward or backward."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hoplight.engine.edges import Edges
from hoplight.engine.graph import Graph
from hoplight.engine.ops import edges as ops
from hoplight.engine.ops.attention import by_head, side_by_side, spmm_heads, spmm_heads_backward
from hoplight.engine.ops.backend import at_least_float32, not_compiled
from hoplight.engine.ops.gradients import by_autograd, has_hooks
from hoplight.engine.ops.linear import Linear
from hoplight.engine.ops.sparse import Sparsity

Gradients = Sequence[Tensor | None]


class FusedEdges(Edges):
    """With `self_loops`, every target has exactly one edge from itself, whatever the data has."""

    def __init__(self, graph: Graph, self_loops: bool = False) -> None:
        self.graph, self.self_loops = graph, self_loops
        self.num_targets, self.on_messages = graph.sparsity.num_rows, None

    @property
    def sparsity(self) -> Sparsity:
        return self.graph.sparsity if self.self_loops else self.graph.edge_sparsity

    @property
    def edge_index(self) -> Tensor:  # type: ignore[override]
        return torch.stack([self.sparsity.col, self.sparsity.row()])

    @property
    def edge_attr(self) -> Tensor | None:  # type: ignore[override]
        return None if self.self_loops else self.graph.edges.get("edge_attr")

    def sources(self, x: Any, through: Callable[[Any], Tensor] | None = None) -> Tensor:
        return self.graph.sources(x, through)

    def targets(self, x: Any) -> Any:
        return self.graph.targets(x)

    @not_compiled
    def dot_scores(self, targets: Tensor, sources: Tensor, heads: int = 1) -> Tensor:
        sparsity = self._checked(sources, targets)

        def forward(targets: Tensor, sources: Tensor) -> Tensor:
            return ops.edge_dots(sparsity, by_head(targets, heads), by_head(sources, heads))

        def backward(grad: Tensor, targets: Tensor, sources: Tensor) -> Gradients:
            transposed, order = sparsity.transposed
            by_target = spmm_heads(sparsity, grad, by_head(sources, heads))
            by_source = spmm_heads(transposed, ops.take_rows(grad, order), by_head(targets, heads))
            return side_by_side(by_target), side_by_side(by_source)

        return _fused(forward, backward, partial(super().dot_scores, heads=heads), targets, sources)

    @not_compiled
    def additive_scores(self, targets: Tensor, sources: Tensor, vector: Tensor, slope: float = 0.2) -> Tensor:
        sparsity, heads = self._checked(sources, targets), vector.size(-2)

        def forward(targets: Tensor, sources: Tensor, vector: Tensor) -> Tensor:
            return ops.additive_scores(sparsity, by_head(targets, heads), by_head(sources, heads), vector, slope)

        def backward(grad: Tensor, targets: Tensor, sources: Tensor, vector: Tensor) -> Gradients:
            transposed, order = sparsity.transposed
            targets, sources = by_head(targets, heads), by_head(sources, heads)
            by_target = ops.sloped_sums(sparsity, grad, targets, sources, slope)
            by_source = ops.sloped_sums(transposed, ops.take_rows(grad, order), sources, targets, slope)
            # LeakyReLU(z) is z times its slope at z, so the same sums give the vector's gradient.
            grad_vector = ops.column_dots(by_target, targets) + ops.column_dots(by_source, sources)
            return side_by_side(by_target.mul_(vector)), side_by_side(by_source.mul_(vector)), grad_vector

        vector = vector.reshape(heads, sources.size(1) // heads)
        return _fused(forward, backward, partial(super().additive_scores, slope=slope), targets, sources, vector)

    @not_compiled
    def softmax(self, scores: Tensor) -> Tensor:
        return _Softmax.apply(at_least_float32(scores).contiguous(), self._checked(per_edge=scores))

    @not_compiled
    def weighted_sum(self, weights: Tensor, sources: Tensor) -> Tensor:
        sparsity, heads = self._checked(sources, per_edge=weights), weights.size(1)

        def forward(weights: Tensor, sources: Tensor) -> Tensor:
            return side_by_side(spmm_heads(sparsity, weights, by_head(sources, heads)))

        def backward(grad: Tensor, weights: Tensor, sources: Tensor) -> Gradients:
            by_source, by_edge = spmm_heads_backward(sparsity, weights, by_head(sources, heads), by_head(grad, heads))
            return by_edge, side_by_side(by_source)

        return _fused(forward, backward, super().weighted_sum, weights, sources)

    @not_compiled
    def max(self, sources: Tensor) -> Tensor:
        sparsity = self._checked(sources)

        def backward(grad: Tensor, sources: Tensor) -> Gradients:
            """Sources that tie for the maximum share its gradient."""
            out = ops.row_max(sparsity, sources)
            ties = ops.matching_sums(sparsity, out, sources, torch.ones_like(sources)).clamp_(min=1)
            return [ops.matching_sums(sparsity.transposed[0], sources, out, grad / ties)]

        return _fused(partial(ops.row_max, sparsity), backward, super().max, sources)

    @not_compiled
    def relu_sum(self, sources: Tensor, edge_linear: nn.Linear) -> Tensor:
        """In a sampled hop the sum is scaled up to be unbiased, as `Graph.aggregate`'s is."""
        if self.self_loops or "edge_attr" not in self.graph.entries:
            raise ValueError("relu_sum needs edge_attr, and edges without added self-loops")
        graph, features = self.graph, self.graph.per_entry("edge_attr")
        is_plain = type(edge_linear) in (nn.Linear, Linear) and not has_hooks(edge_linear)
        if not is_plain or features.requires_grad or edge_linear.bias is None:
            return super().relu_sum(sources, edge_linear)
        sparsity = graph.sparsity
        if (
            sources.shape != (sparsity.num_cols, edge_linear.out_features)
            or features.shape[1:].numel() != edge_linear.in_features
        ):
            raise ValueError("relu_sum needs edges.sources(...), and a Linear from the edge features to their width")
        counts = graph.values("sum", at_least_float32(sources).dtype)
        features = features.reshape(len(features), edge_linear.in_features).to(counts.dtype)

        def backward(grad: Tensor, sources: Tensor, weight: Tensor, bias: Tensor) -> Gradients:
            by_source = sparsity, counts, features
            if not graph.symmetric:
                transposed, order = sparsity.transposed
                by_source = transposed, counts.index_select(0, order), features.index_select(0, order)
            grad_sources, grad_weight = ops.relu_sum_backward(*by_source, sources, weight, bias, grad)
            return grad_sources, grad_weight, grad_sources.sum(0)

        forward = partial(ops.relu_sum, sparsity, counts, features)
        definition = partial(inspect.unwrap(ops.relu_sum), sparsity, counts, features)
        return _fused(forward, backward, definition, sources, edge_linear.weight, edge_linear.bias)

    def _checked(
        self, sources: Tensor | None = None, targets: Tensor | None = None, per_edge: Tensor | None = None
    ) -> Sparsity:
        """The kernels do not check their indices."""
        sparsity = self.sparsity
        self._check_rows(sources, sparsity.num_cols, "edges.sources(...)")
        self._check_rows(targets, sparsity.num_rows, "edges.targets(...)")
        self._check_rows(per_edge, len(sparsity.col), "the edges")
        if sources is not None and targets is not None and sources.shape[1:] != targets.shape[1:]:
            raise ValueError("sources and targets must have the same width")
        return sparsity

    def _check_rows(self, tensor: Tensor | None, rows: int, of_what: str) -> None:
        if tensor is not None and len(tensor) != rows:
            raise ValueError(f"expected a row for each of {of_what}, which is {rows}, and got {len(tensor)}")


def _fused(
    forward: Callable[..., Tensor], backward: Callable[..., Gradients], definition: Any, *inputs: Tensor
) -> Tensor:
    return _Fused.apply(forward, backward, definition, *(at_least_float32(part).contiguous() for part in inputs))


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Any, backward: Any, definition: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        ctx.by_kernel, ctx.definition = backward, definition
        return forward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # The caller wants to differentiate this gradient.
            inputs = [part.view_as(part) for part in ctx.saved_tensors]  # One may have been computed from another.
            return None, None, None, *by_autograd(ctx.definition(*inputs), inputs, grad)
        return None, None, None, *ctx.by_kernel(grad.contiguous(), *ctx.saved_tensors)


class _Softmax(torch.autograd.Function):
    """It keeps its output, which the next step keeps anyway, and not its input."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, sparsity: Sparsity) -> Tensor:
        out = ops.row_softmax(sparsity, scores)
        ctx.save_for_backward(out)
        ctx.sparsity = sparsity
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        backward = inspect.unwrap(ops.row_softmax_backward) if torch.is_grad_enabled() else ops.row_softmax_backward
        return backward(ctx.sparsity, ctx.saved_tensors[0], grad.contiguous()), None
