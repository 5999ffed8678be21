"""Attention, RotaryEmbedding and the norms land on the fused schedules, at real sizes and with ranges."""

import onnx
import pytest

from tests.cases.arrays import i64
from tests.frontend.models import parse

QKV = "float16[n, 8, s, 64] q, float16[n, 8, s, 64] k, float16[n, 8, s, 64] v"
GROUPED = "float16[n, 8, s, 64] q, float16[n, 2, s, 64] k, float16[n, 2, s, 64] v"
PACKED = "float16[n, s, 512] q, float16[n, s, 128] k, float16[n, s, 128] v"
PAST = "float16[n, 2, 100, 64] old_k, float16[n, 2, 100, 64] old_v"
ROTARY = "float16[n, 8, s, 64] x, float16[512, {0}] cos, float16[512, {0}] sin, int64[n, s] at"
ROWS, IMAGE = "float16[n, s, 768] x, float16[768] g", "float16[n, 64, 32, 32] x, float16[64] g"
RELATIVE = """score_mod = bias (float[] scores) => (float[] biased) {
    shape = Shape<start = 3>(scores)  length = Squeeze(shape)  at = Range(zero, length, one)
    row = Unsqueeze(at, ones)  gap = Sub(at, row)  slope = Cast<to = 1>(gap)  biased = Add(scores, slope) }"""

# The inputs, the node, and the schedules that it launches.
CASES = {
    "plain": (QKV, "y = Attention(q, k, v)", ["attention"]),
    "f32": (QKV.replace("16", ""), "y = Attention(q, k, v)", ["attention"]),
    "causal_grouped": (GROUPED, "y = Attention<is_causal = 1>(q, k, v)", ["attention"]),
    "packed": (PACKED, "y = Attention<q_num_heads = 8, kv_num_heads = 2, softcap = 30.0>(q, k, v)", ["attention"]),
    "bool_mask": (f"{QKV}, bool[n, 1, s, s] mask", "y = Attention(q, k, v, mask)", ["attention"]),
    "bias": (f"{GROUPED}, float16[s, s] mask", "y = Attention<is_causal = 1>(q, k, v, mask)", ["attention"]),
    "lengths": (f"{QKV}, int64[n] lengths", 'y = Attention(q, k, v, "", "", "", lengths)', ["attention"]),
    "past": (f"{GROUPED}, {PAST}", 'y = Attention<is_causal = 1>(q, k, v, "", old_k, old_v)', ["map", "attention"]),
    "flex": (GROUPED, f"y = ai.onnx.preview.FlexAttention<{RELATIVE}>(q, k, v)", ["attention"]),
    "rotary": (ROTARY.format(32), "y = RotaryEmbedding(x, cos, sin, at)", ["map"]),
    "rotary_part": (
        ROTARY.format(16),
        "y = RotaryEmbedding<interleaved = 1, rotary_embedding_dim = 32>(x, cos, sin, at)",
        ["map"],
    ),
    "layer_norm": (ROWS, "y = LayerNormalization(x, g, g)", ["reduce.resident"]),
    "rms_norm": (ROWS, "y = RMSNormalization(x, g)", ["reduce.resident"]),
    "lp_norm": (ROWS, "y = LpNormalization(x)", ["reduce.resident"]),
    "instance_norm": (IMAGE, "y = InstanceNormalization(x, g, g)", ["reduce.resident"]),
    "group_norm": (IMAGE, "y = GroupNormalization<num_groups = 32>(x, g, g)", ["reduce.resident"]),
    # The first kernel combines the statistics, which here are not constants.
    "batch_norm": (IMAGE, "y = BatchNormalization(x, g, g, g, g)", ["map", "map"]),
}


@pytest.mark.parametrize("name", CASES)
def test_schedules(stair, tmp_path, name):
    inputs, node, wanted = CASES[name]
    model = parse(f"({inputs}) => (float y) {{ {node} }}", 24, zero=i64(0), one=i64(1), ones=i64([1]))
    model.graph.output[0].ClearField("type")
    onnx.save(model, tmp_path / "model.onnx")
    options = [
        "--set",
        "unforked=1",
        "--dim",
        "n=1..8",
        *(["--dim", "s=32..512"] if " s, " in inputs or " s]" in inputs else []),
    ]
    stair(
        "compile",
        tmp_path / "model.onnx",
        *options,
        "--arch",
        "sm_90",
        "--set",
        "codegen.cubin=0",
        "-o",
        tmp_path / "a",
    )
    (variant,) = stair.inspect(tmp_path / "a")["variants"]
    launched = [kernel["schedule"] for kernel in variant["kernels"] for _ in range(kernel["launches"])]
    assert len(launched) == len(wanted), launched
    assert all(map(str.startswith, launched, wanted)), launched
