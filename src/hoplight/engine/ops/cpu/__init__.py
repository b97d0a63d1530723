"""The kernels for the CPU, mostly in Numba. Each is specified by its namesake in torch.

Every output row belongs to one thread and sums run in a fixed order, so results repeat exactly.
"""

from hoplight.engine.ops.cpu.activation import (
    masked_affine,
    masked_moments,
    moments,
    scale_relu_mask,
    unit_rows_backward,
)
from hoplight.engine.ops.cpu.edges import (
    additive_scores,
    column_dots,
    edge_dots,
    matching_sums,
    relu_sum,
    relu_sum_backward,
    row_max,
    sloped_sums,
    take_rows,
)
from hoplight.engine.ops.cpu.pairs import crossed_dots, gathered_product, scattered_product, shared_columns
from hoplight.engine.ops.cpu.products import spmm, spmm_heads, spmm_heads_backward
from hoplight.engine.ops.cpu.softmax import edge_softmax, edge_softmax_backward, row_softmax, row_softmax_backward

__all__ = [
    "edge_softmax", "edge_softmax_backward", "masked_affine", "masked_moments", "moments", "scale_relu_mask",
    "spmm", "spmm_heads", "spmm_heads_backward", "unit_rows_backward", "crossed_dots", "gathered_product",
    "scattered_product", "shared_columns", "additive_scores", "column_dots", "edge_dots", "matching_sums", "relu_sum",
    "relu_sum_backward", "row_max", "take_rows", "sloped_sums", "row_softmax", "row_softmax_backward",
]  # fmt: skip
