"""The prepared graph, under the name by which layers import it."""

from hoplight.engine.graph import Features, Graph

__all__ = ["Features", "Graph"]
