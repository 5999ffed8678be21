"""Small valid ONNX models that compilers commonly get wrong, with answers from NumPy in float64 or exact integers."""

from tests.cases.pitfalls import borders, indexing, numerics, structure
from tests.cases.pitfalls.registry import PITFALLS

__all__ = ["PITFALLS", "borders", "indexing", "numerics", "structure"]
