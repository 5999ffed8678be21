"""Reads, writes and compares the tensors of a data set in the ONNX model-zoo layout."""

from collections.abc import Iterable, Sequence
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]

# (rtol, atol) by element type; every other type must match exactly.
TOLERANCES = {"float64": (1e-9, 1e-12), "float32": (1e-3, 1e-5), "float16": (1e-2, 1e-2)}


def tensor_files(folder: Path, role: str) -> list[Path]:
    """The files `ROLE_N.pb`, in the order of N."""
    return [folder / f"{role}_{i}.pb" for i in range(len(list(folder.glob(f"{role}_*.pb"))))]


def read_tensors(folder: Path, role: str) -> list[Array]:
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in tensor_files(folder, role)]


def write_tensors(folder: Path, role: str, tensors: Iterable[tuple[str, Array]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for i, (name, value) in enumerate(tensors):
        onnx.save_tensor(onnx.numpy_helper.from_array(value, name), folder / f"{role}_{i}.pb")


def relative_l2(actual: Array, expected: Array) -> float:
    """Infinite for a wrong shape or a NaN."""
    if actual.shape != expected.shape:
        return inf
    wide = expected.astype(np.float64)
    distance, size = np.linalg.norm(actual.astype(np.float64) - wide), np.linalg.norm(wide)
    if distance == 0:
        return 0
    return float(distance / size) if size > 0 and np.isfinite(distance) else inf


def assert_same_types(actual: Sequence[Array], expected: Sequence[Array]) -> None:
    got, wanted = ([f"{t.dtype}{list(t.shape)}" for t in tensors] for tensors in (actual, expected))
    if got != wanted or not wanted:
        raise AssertionError(f"the outputs are {got}, not {wanted}")


def assert_near(actual: Sequence[Array], expected: Sequence[Array], limits: float | Sequence[float]) -> None:
    """Bounds the relative L2 error of each output."""
    assert_same_types(actual, expected)
    for i, limit in enumerate(np.broadcast_to(limits, len(expected))):
        error = relative_l2(actual[i], expected[i])
        if error > limit:
            raise AssertionError(f"output {i} has a relative L2 error of {error:.2e}, beyond {limit:.2e}")


def assert_close(actual: Sequence[Array], expected: Sequence[Array]) -> None:
    """Holds every element to its type's tolerance."""
    assert_same_types(actual, expected)
    for i, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if wanted.dtype.name in TOLERANCES:
            np.testing.assert_allclose(got, wanted, *TOLERANCES[wanted.dtype.name], err_msg=f"output {i}")
        else:
            np.testing.assert_array_equal(got, wanted, f"output {i}")


def assert_equal(actual: Sequence[Array], expected: Sequence[Array]) -> None:
    assert_same_types(actual, expected)
    for i, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(got, wanted, f"output {i}")
