"""The prepared graph and its operations, under the names by which models import them."""

from hoplight.engine.fused_edges import FusedEdges
from hoplight.engine.graph import Features, Graph

__all__ = ["Features", "FusedEdges", "Graph"]
