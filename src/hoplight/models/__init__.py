"""The stack and its layers. They are plain torch modules that also work in plain PyG code."""

from hoplight.engine.batch import attribute
from hoplight.engine.ops.dropout import Dropout
from hoplight.engine.ops.linear import linear
from hoplight.models.gat import GATLayer
from hoplight.models.gatv2 import GATv2Layer
from hoplight.models.gcn import GCNLayer
from hoplight.models.gin import GINLayer
from hoplight.models.layer import Layer, Linear
from hoplight.models.mlp import MLPLayer
from hoplight.models.sage import SAGELayer
from hoplight.models.stack import Stack
from hoplight.models.transformer import TransformerLayer

__all__ = [
    "Dropout",
    "GATLayer",
    "GATv2Layer",
    "GCNLayer",
    "GINLayer",
    "Layer",
    "Linear",
    "MLPLayer",
    "SAGELayer",
    "Stack",
    "TransformerLayer",
    "attribute",
    "linear",
]
