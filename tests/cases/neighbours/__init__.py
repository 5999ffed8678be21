"""Variations on each pitfall, so that mending one model is not enough: the whole kind of fault has to go."""

from tests.cases.neighbours import borders, indexing, numerics, structure
from tests.cases.neighbours.registry import NEIGHBOURS

__all__ = ["NEIGHBOURS", "borders", "indexing", "numerics", "structure"]
