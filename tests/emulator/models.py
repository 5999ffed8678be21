"""Small models whose kernels the golden tests' GEMMs and convolutions do not reach."""

import numpy as np

from tests.cases.model import Case, op


def attention(head, dtype, queries=197, keys=520):
    rng = np.random.default_rng(0)
    q, k, v = ((rng.normal(size=(2, rows, head)) / head**0.25).astype(dtype) for rows in (queries, keys, keys))
    weights = np.exp(q.astype(np.float64) @ k.astype(np.float64).swapaxes(1, 2))
    y = weights / weights.sum(-1, keepdims=True) @ v.astype(np.float64)
    nodes = [
        op("Transpose", ["k"], "keys", perm=[0, 2, 1]),
        op("MatMul", ["q", "keys"], "scores"),
        op("Softmax", ["scores"], "weights"),
        op("MatMul", ["weights", "v"], "y"),
    ]
    return Case(nodes, {"q": q, "k": k, "v": v}, [("y", y.astype(dtype))])
