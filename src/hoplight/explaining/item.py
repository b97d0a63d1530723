"""The edges and features behind one prediction, by PyG's `Explainer`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.utils import scatter

from hoplight.data import GraphDataModule
from hoplight.data.columns import feature_names
from hoplight.explaining.molecules import bond_orders, element_symbols
from hoplight.explaining.piece import Piece, cut_out
from hoplight.explaining.xgnn import margin
from hoplight.messages import UserError, log
from hoplight.tasks import Task

TOP_SHARE, TOP_MOST = 0.25, 20  # the edges that fidelity takes as the explanation


class Retained(nn.Module):
    """How much of the prediction survives a mask.

    GNNExplainer's usual cross-entropy has no gradient left when the model is sure, so it is asked to keep the
    logit margin instead. A larger margin is a change too: for some classes any mask raises it.
    """

    def __init__(self, piece: Piece, out: Tensor, column: int) -> None:
        super().__init__()
        self.piece, self.column, self.kind = piece, column, piece.task.spec["kind"]
        self.whole = self.strength(out)

    def strength(self, out: Tensor) -> Tensor:
        if self.kind == "values":
            return out[:, self.column] / self.piece.task.spec["std"][self.column]
        return margin(out, self.column) if self.kind == "classes" else out[:, self.column]

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        now = self.strength(self.piece(x, edge_index))
        return now if self.kind == "values" else now / self.whole.masked_fill(self.whole == 0, 1)


def explain_item(task: Task, data: GraphDataModule, name: str) -> dict[str, Any]:
    dataset, ids, kind = data.dataset, data.dataset.item_ids(), task.spec["kind"]
    item = _find(data, ids, name)
    piece = cut_out(task, data, item)
    if task.propagation:
        log.info("This explains the model's prediction, before the labels are propagated.")
    x, edge_index = piece.data.x, piece.data.edge_index
    out = piece(x, edge_index)
    column = 0 if kind == "values" else int(out.argmax())
    not_loop = edge_index[0] != edge_index[1]

    def masked(mask: Tensor) -> Tensor:
        set_masks(piece, mask, edge_index, apply_sigmoid=False)
        try:
            return task.objective.predict(piece(x, edge_index))[0, column]
        finally:
            clear_masks(piece)

    @torch.no_grad()
    def predicted(kept: Tensor) -> float:
        return float(masked((kept | ~not_loop).float()))

    def explain(algorithm: Any, **mask: str) -> Any:
        config = {"mode": "regression", "task_level": "graph", "return_type": "raw"}
        return Explainer(Retained(piece, out, column).eval(), algorithm, "model", config, **mask)(x, edge_index)

    by_feature = torch.zeros(x.size(1))
    if piece(x.clone().requires_grad_(), edge_index).requires_grad:
        by_feature = explain(GNNExplainer(50, 0.1, node_feat_ent=0.0), node_mask_type="common_attributes").node_mask[0]
    uses_edges = bool(not_loop.any()) and _masks_reach(masked, len(not_loop))
    importance, whole, fidelity = torch.zeros(len(not_loop)), float(task.objective.predict(out)[0, column]), None
    if uses_edges:
        algorithm = AttentionExplainer() if piece.attends else GNNExplainer(150, 0.05, edge_size=0.02, edge_ent=0.0)
        importance = explain(algorithm, edge_mask_type="object").edge_mask
    if not importance.any():
        log.info("No edge is explained: none changes this prediction through a MessagePassing layer's edge_index.")

    ends = edge_index if dataset.directed else edge_index.sort(0).values
    pairs, pair_of_edge = ends.unique(dim=1, return_inverse=True) if ends.numel() else (ends, ends[0])
    weights = scatter(importance, pair_of_edge, dim_size=pairs.size(1), reduce="max")
    ranked = weights.argsort(descending=True, stable=True)
    ranked = ranked[pairs[0, ranked] != pairs[1, ranked]]
    if importance.any():
        count = min(TOP_MOST, max(1, round(TOP_SHARE * len(ranked))))
        top = torch.isin(pair_of_edge, ranked[:count])
        fidelity = {"edges": count, "plus": whole - predicted(~top), "minus": whole - predicted(top)}

    features, used = feature_names(task.spec["nodes"]), by_feature * (x != 0).any(0)
    if len(features) != x.size(1):  # A transform or --data.node_inputs has added columns.
        features = [f"column {index}" for index in range(x.size(1))]
    strongest = [index for index in used.argsort(descending=True)[:20].tolist() if used[index]]
    edges = pairs[:, ranked].T.tolist()
    if dataset.level == "node":
        nodes = [ids[node] for node in piece.nodes.tolist()]
    else:
        nodes = element_symbols(_type_names(features, x), dataset, task.spec)
    return {
        "item": name,
        "class": task.spec["classes"][column],
        "value" if kind == "values" else "probability": whole,
        "method": "attention" if piece.attends else "GNNExplainer",
        "nodes": nodes,
        "centre": piece.row if dataset.level == "node" else None,
        "edges": edges,
        "bonds": bond_orders(dataset, item, edges),
        "edge_importance": weights[ranked].tolist(),
        "features": {features[index]: float(used[index]) for index in strongest},
        "fidelity": fidelity,
    }


def _find(data: GraphDataModule, ids: list[str], name: str) -> int:
    if name not in ids:
        raise UserError(
            f"The data has no item {name!r}. Ids are as `hoplight predict` writes them, such as {ids[0]!r}."
        )
    item, dataset = ids.index(name), data.dataset
    if item in dataset.unreadable or (dataset.graph_ptr is not None and not dataset.graph_ptr.diff()[item]):
        why = dataset.unreadable.get(item, "it has no nodes")
        raise UserError(f"Item {name!r} has nothing to explain: {why}. Choose another.")
    return item


def _masks_reach(masked: Any, edges: int) -> bool:
    try:
        return masked(torch.ones(edges, requires_grad=True)).requires_grad
    except AssertionError:  # PyG finds that the mask does not fit the messages.
        raise UserError("The model changes its edges before it passes messages, so they cannot be explained.") from None


def _type_names(features: list[str], x: Tensor) -> list[str]:
    """Each node's value in the first categorical column, or its number."""
    column = next((name.partition("=")[0] + "=" for name in features if "=" in name), None)
    block = [index for index, name in enumerate(features) if column and name.startswith(column)]
    if not block or column == "degree=":
        return [str(node) for node in range(len(x))]
    return [features[block[int(row.argmax())]].partition("=")[2] if row.any() else "?" for row in x[:, block]]
