"""Grows a graph one node at a time, computing each value as it goes, so that shapes and ranges are always known."""

from collections.abc import Sequence
from math import log, prod
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import ArrayLike

from tests.cases.model import op
from tests.harness.tensors import Array
from tests.random.graph import EXTREME, SETTING, InvalidGraphError, is_float, require_moderate, resized, run_node

Choice = TypeVar("Choice")

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 8, 12, 16, 17, 24, 32, 33, 64, 65, 130, 197]
MAX_ELEMENTS = 30_000
OTHER_SIZE_STEP = 6
# These only move or pick elements, so their results are exact if their operands are.
SELECTING = {
    *("Abs", "Cast", "Clip", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Max"),
    *("MaxPool", "Min", "Neg", "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape", "Slice", "Split", "Squeeze"),
    *("Tile", "Transpose", "Trilu", "Unsqueeze", "Where"),
}


def require(condition: object) -> None:
    """Abandons the step being tried."""
    if not condition:
        raise InvalidGraphError("the step does not fit its operand")


class Builder:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: dict[str, Array] = {}
        self.constants: dict[str, Array] = {}
        self.values: dict[str, Array] = {}
        # The values that every precision computes without error: only these may be compared or cast to integers.
        self.exact: set[str] = set()
        # The floating-point values that later steps may build on.
        self.pool: list[str] = []
        # Values that are outputs even if later steps read them.
        self.wanted: list[str] = []
        # The size that stands for a ranged dimension, if any. Each node must work at another size of it too.
        self.marker = -1
        self.at_other_size: dict[str, Array] = {}

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def integer(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high, endpoint=True))

    def pick(self, choices: Sequence[Choice]) -> Choice:
        require(len(choices))
        return choices[self.integer(0, len(choices) - 1)]

    def size(self, limit: int = MAX_ELEMENTS) -> int:
        return self.pick([size for size in SIZES if size <= max(limit, 1)])

    def random_shape(self, rank: int, most: int = 6000) -> list[int]:
        shape: list[int] = []
        for _ in range(rank):
            shape.append(self.size(most // prod(shape)))
        return [int(size) for size in self.rng.permutation(shape)]

    def shape(self, name: str) -> list[int]:
        return list(self.values[name].shape)

    def axis(self, name: str) -> int:
        """As often negative as not."""
        rank = self.values[name].ndim
        return self.pick(range(-rank, rank))

    def largest_at(self, size: int) -> float:
        """Roughly the elements of the largest value, when the ranged dimension has this size."""
        power = log(size / self.marker, 1 + OTHER_SIZE_STEP / self.marker)
        sizes = [(self.values[name].size, other.size) for name, other in self.at_other_size.items()]
        return float(max(here * (there / here) ** power for here, there in sizes if here))

    def leaf(self, value: Array, constant: bool, prefix: str = "") -> str:
        require(value.size <= 4 * MAX_ELEMENTS)
        constant &= self.marker not in value.shape or prefix == SETTING
        name = f"{prefix or ('w' if constant else 'x')}{len(self.values)}"
        self.at_other_size[name] = value if constant else resized(value, self.marker, self.marker + OTHER_SIZE_STEP)
        (self.constants if constant else self.inputs)[name] = self.values[name] = value
        self.exact.add(name)
        return name

    def tensor(self, shape: Sequence[int], constant: float = 0.5, low: float = -2, scale: float = 1) -> str:
        """Multiples of 1/8 up to 2, exact even in bf16. It is a constant with the probability given."""
        require(prod(shape) <= 4 * MAX_ELEMENTS)
        eighths = self.rng.integers(int(8 * low), 16, shape, endpoint=True)
        return self.leaf(np.asarray(eighths * scale / 8, np.float32), self.chance(constant))

    def weights(self, shape: Sequence[int], fan_in: int, constant: float = 0.7) -> str:
        """Scaled by a power of two, so that sums of products stay near unit size."""
        return self.tensor(shape, constant, scale=2.0 ** -(fan_in.bit_length() // 2))

    def indices(self, shape: Sequence[int], size: int | list[int], dtype: type = np.int64) -> str:
        require(np.all(size))
        return self.leaf(np.asarray(self.rng.integers(np.negative(size), size, shape), dtype), self.chance(0.5))

    def setting(self, value: ArrayLike, dtype: type = np.int64) -> str:
        return self.leaf(np.asarray(value, dtype), True, SETTING)

    def partner(self, name: str, exact: bool = False) -> str:
        """Something that broadcasts with `name`: an earlier value, which closes a diamond, or a new tensor."""
        shape = self.shape(name)

        def fits(other: str) -> bool:
            pairs = zip(shape[::-1], self.shape(other)[::-1], strict=False)
            # Only the steps that take empty operands may meet one.
            allowed = (other in self.exact or not exact) and (self.values[other].size > 0 or 0 in shape)
            return allowed and all(a == b or 1 in (a, b) for a, b in pairs)

        earlier = [other for other in self.pool if other != name and fits(other)]
        if earlier and self.chance(0.6):
            return self.pick(earlier)
        sizes = [self.size(5) if size == 1 else size if self.chance(0.7) else 1 for size in shape]
        return self.tensor(sizes[self.pick([0, self.integer(0, len(shape))]) :])

    def add_many(
        self, kind: str, operands: Sequence[str], count: int, extreme: bool = False, **attributes: Any
    ) -> list[str]:
        prefix = EXTREME if extreme else "v"
        node = op(kind, operands, *(f"{prefix}{len(self.values) + i}" for i in range(count)), **attributes)
        results = run_node(node, self.values)
        require_moderate(results)
        require(all(value.size <= MAX_ELEMENTS and value.ndim <= 6 for value in results.values()))
        if self.marker > 0:
            self.at_other_size |= run_node(node, self.at_other_size)
        self.nodes.append(node)
        self.values |= results
        selects = kind in SELECTING and all(name in self.exact for name in operands if name)
        self.exact.update(name for name, value in results.items() if selects or not is_float(value))
        return list(results)

    def add(self, kind: str, *operands: str, **attributes: Any) -> str:
        return self.add_many(kind, operands, 1, **attributes)[0]
