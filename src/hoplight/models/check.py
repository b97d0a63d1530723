"""Tries the stack's layers on a toy graph, so that a fault shows before training and by name."""

import copy
from typing import Any

import torch
from torch import Tensor

from hoplight.graph import Graph
from hoplight.messages import UserError
from hoplight.models.build import TOY_EDGES, TOY_NODES
from hoplight.models.stack import Stack


@torch.no_grad()
def check_layers(stack: Stack, edge_dim: int) -> None:
    """The first, second and last layers stand for all: a layer's code may take another path at another width."""
    last = len(stack.blocks) - 1
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        for index in sorted({0, min(1, last), last}):
            block = copy.deepcopy(stack.blocks[index])
            x = 3 * torch.randn(TOY_NODES, stack.widths[index])
            edge_attr = torch.randn(TOY_EDGES.size(1), edge_dim) if "edge_attr" in block.inputs else None
            x = x if block.before is None else block.before(x)
            _check_layer(block, x, edge_attr, stack.widths[index + 1])


def _check_layer(block: Any, x: Tensor, edge_attr: Tensor | None, width: int) -> None:
    name = type(block.layer).__name__
    if getattr(block.layer, "cached", False):
        raise UserError(f"{name} with cached=True would ignore every graph after the first. Remove that option.")
    edges = {"edge_index": TOY_EDGES, "edge_attr": edge_attr}
    graph = Graph.from_edges(TOY_EDGES, TOY_NODES, edge_attr=edge_attr)
    for training in False, True:
        defined, defined_draws = _run(block.train(training), x, edges)
        fused, fused_draws = _run(block, x, graph)
        if defined.shape != (TOY_NODES, width):
            raise UserError(f"{name} returns {defined.size(-1)} channels for out_channels {width}. They must agree.")
        both_random = defined_draws and fused_draws
        agree = defined_draws == fused_draws and torch.allclose(defined, fused, rtol=1e-3, atol=1e-3)
        if block.takes_graph() and not (both_random or agree):
            raise UserError(
                f"{name} gives one result edge by edge and another on the prepared graph. "
                "After a change to message or aggregate, change the Graph branch of forward to match."
            )


def _run(block: Any, x: Tensor, graph: Any) -> tuple[Tensor, bool]:
    """The layer's output, and whether it drew random numbers."""
    name, state, given = type(block.layer).__name__, torch.get_rng_state(), x.clone()
    try:
        out = block.convolve(given, graph, torch.zeros(TOY_NODES, dtype=torch.long))
    except Exception as error:
        raise UserError(f"{name}(x, edge_index) fails on a toy graph: {error!r}. See docs/extending.md.") from error
    if not torch.equal(given, x):
        raise UserError(f"{name} writes into its input, which may be the data itself. Write x = x * 2, not x *= 2.")
    return out, not torch.equal(state, torch.get_rng_state())
