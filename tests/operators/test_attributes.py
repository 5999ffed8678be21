"""Operators with random attributes agree with ONNX Runtime, or with ONNX's reference where it lacks them.

Each is compiled once with a ranged batch and run at two sizes. A family draws its attributes and constants before its
inputs, so that both sizes have the same model.
"""

from dataclasses import replace

import numpy as np
import pytest
from onnx import numpy_helper

from tests.cases.arrays import f32, i32, i64, softmax
from tests.frontend.test_against_runtime import numbers, pick
from tests.operators.trial import QUICK, Trial, by_reference, by_runtime, write_trials


def normal(rng, *shape):
    return f32(rng.standard_normal(shape))


def flag(rng):
    return int(rng.integers(2))


def resize(rng, n):
    rank, mode = pick(rng, [1, 2, 3]), pick(rng, ["nearest", "linear", "cubic"])
    grids = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"
    attributes = {"mode": mode, "coordinate_transformation_mode": pick(rng, grids.split()), "extrapolation_value": 9.0}
    attributes |= {"nearest_mode": pick(rng, ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])}
    attributes |= {"antialias": flag(rng) * (mode != "nearest"), "exclude_outside": flag(rng) * (mode == "cubic")}
    attributes |= {"cubic_coeff_a": pick(rng, [-0.5, -0.75]), "axes": (2 + rng.permutation(rank)).tolist()}
    constants = {"roi": f32([*rng.uniform(-0.2, 0.3, rank), *rng.uniform(0.6, 1.2, rank)])}
    if flag(rng) and "crop" not in attributes["coordinate_transformation_mode"]:
        constants["scales"] = f32(rng.uniform(0.5, 1.6, rank))
    else:
        constants["sizes"] = i64(numbers(rng, 3, 7, rank))
        attributes["keep_aspect_ratio_policy"] = pick(rng, ["stretch", "stretch", "not_larger", "not_smaller"])
    operands = ["x", "roi", *(["scales"] if "scales" in constants else ["", "sizes"])]
    x = normal(rng, n, 1, *numbers(rng, 4, 5, rank))
    return Trial("Resize", {"x": x}, attributes, constants, operands, oracle=by_reference)


def pad(rng, n):
    rank, mode = pick(rng, [1, 2, 3]), pick(rng, ["constant", "reflect", "edge", "wrap"])
    constants = {"pads": i64(numbers(rng, -(mode != "wrap"), 2, 2 * rank)), "value": f32(7)}
    constants["axes"] = i64(-1 - rng.permutation(rank))
    return Trial("Pad", {"x": normal(rng, n, *numbers(rng, 5, 7, rank))}, {"mode": mode}, constants)


def max_pool_with_indices(rng, n):
    sizes = numbers(rng, 5, 8, pick(rng, [1, 2, 3]))
    kernel, attributes, _ = placement(rng, sizes)
    attributes["pads"] = np.minimum(attributes["pads"], [*kernel - 1] * 2).tolist()
    attributes |= {"kernel_shape": kernel.tolist(), "ceil_mode": flag(rng), "storage_order": flag(rng)}
    return Trial("MaxPool", {"x": normal(rng, n, 2, *sizes)}, attributes, outputs=["y", "indices"])


def conv_transpose_to_a_shape(rng, n):
    sizes, groups = np.array(numbers(rng, 3, 5, pick(rng, [1, 2, 3]))), pick(rng, [1, 2])
    kernel, attributes, _ = placement(rng, sizes)
    del attributes["pads"]
    whole = (sizes - 1) * attributes["strides"] + (kernel - 1) * attributes["dilations"] + 1
    attributes |= {"output_shape": (whole - numbers(rng, 0, 2, len(sizes))).tolist(), "group": groups}
    attributes["auto_pad"] = pick(rng, ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
    constants = {"w": normal(rng, 4, 3, *kernel), "b": normal(rng, 3 * groups)}
    return Trial("ConvTranspose", {"x": normal(rng, n, 4, *sizes)}, attributes, constants)


def grid_sample(rng, n):
    mode, rank = pick(rng, [("linear", 2), ("nearest", 2), ("cubic", 2), ("linear", 3), ("nearest", 3), ("linear", 1)])
    attributes = {
        "mode": mode,
        "padding_mode": pick(rng, ["zeros", "border", "reflection"]),
        "align_corners": flag(rng),
    }
    sizes, points = numbers(rng, 2, 7, rank), numbers(rng, 1, 6, rank)
    inputs = {"x": normal(rng, n, 3, *sizes), "grid": f32(rng.uniform(-3, 3, (n, *points, rank)) ** 3 / 8)}
    return Trial("GridSample", inputs, attributes, **({"oracle": by_reference} if rank == 1 else {}))


def affine_grid(rng, n):
    rank, attributes = pick(rng, [2, 3]), {"align_corners": flag(rng)}
    size = i64([2, 3, *numbers(rng, 2, 9, rank)])
    return Trial("AffineGrid", {"theta": normal(rng, 2, rank, rank + 1)}, attributes, {"size": size})


def boxes(rng, n, side):
    """Some are tiny, and some reach far beyond the image."""
    corner = rng.uniform(-side / 2, side, (n, 2))
    return f32(np.hstack([corner, corner + side * rng.uniform(0.05, 1.6, (n, 2)) ** 4]))


def roi_align(rng, n):
    opset, (height, width) = pick(rng, [10, 16]), numbers(rng, 1, 4, 2)
    attributes = {"mode": pick(rng, ["avg", "max"]), "sampling_ratio": pick(rng, [0, 0, 1, 3]), "spatial_scale": 0.5}
    attributes |= {"output_height": height, "output_width": width}
    if opset > 10:
        attributes["coordinate_transformation_mode"] = pick(rng, ["half_pixel", "output_half_pixel"])
    inputs = {"x": normal(rng, 2, 3, 9, 12), "rois": boxes(rng, n, 24), "images": i64(rng.integers(2, size=n))}
    return Trial("RoiAlign", inputs, attributes, opset=opset)


def max_roi_pool(rng, n):
    attributes = {"pooled_shape": numbers(rng, 1, 4, 2), "spatial_scale": pick(rng, [0.25, 0.5])}
    rois = f32(np.hstack([rng.integers(2, size=(n, 1)), boxes(rng, n, 24).round()]))
    return Trial("MaxRoiPool", {"x": normal(rng, 2, 3, 9, 12), "rois": rois}, attributes, opset=21)


def placement(rng, sizes):
    """A kernel, its attributes, and how many windows fit."""
    rank = len(sizes)
    kernel, strides, dilations = (np.array(numbers(rng, 1, most, rank)) for most in (3, 3, 2))
    pads = np.array(numbers(rng, 0, 2, 2 * rank))
    counts = (sizes + pads[:rank] + pads[rank:] - dilations * (kernel - 1) - 1) // strides + 1
    return kernel, {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}, counts


def deform_conv(rng, n):
    groups, offset_groups, masked = *numbers(rng, 1, 2, 2), flag(rng)
    sizes = numbers(rng, 5, 8, 2)
    kernel, attributes, counts = placement(rng, sizes)
    constants = {"w": normal(rng, 6, 4 // groups, *kernel), "b": normal(rng, 6)}
    taps = offset_groups * kernel.prod()
    inputs = {"x": normal(rng, n, 4, *sizes), "offset": 2 * normal(rng, n, 2 * taps, *counts)}
    inputs |= {"mask": normal(rng, n, taps, *counts)} if masked else {}
    attributes |= {"group": groups, "offset_group": offset_groups}
    return Trial("DeformConv", inputs, attributes, constants, ["x", "w", "offset", "b", "mask"][: 4 + masked])


def columns_to_image(rng, n):
    sizes = numbers(rng, 5, 8, pick(rng, [2, 2, 3]))
    kernel, attributes, counts = placement(rng, sizes)
    inputs = {"x": normal(rng, n, 2 * kernel.prod(), counts.prod())}
    return Trial("Col2Im", inputs, attributes, {"image": i64(sizes), "block": i64(kernel)}, oracle=by_reference)


def fourier(rng, n):
    """The lengths take a table, a split, a split of a split's prime, a prime's table and a convolution."""
    length, inverse, one_sided = pick(rng, [1, 7, 12, 400, 514, 521, 1031]), flag(rng), flag(rng)
    parts = 1 + (inverse if one_sided else flag(rng))
    given, axis = max(length + pick(rng, [0, 0, -3, 2]), 2), pick(rng, [1, -2])
    x = normal(rng, n, *([given, 2] if axis == 1 else [2, given]), parts) * f32(length ** (0.5 if inverse else -0.5))
    attributes, constants = {"inverse": inverse, "onesided": one_sided}, {"length": i64(length), "axis": i64(axis)}
    return Trial("DFT", {"x": x}, attributes, constants, oracle=by_reference)


def short_time_fourier(rng, n):
    length, one_sided = pick(rng, [8, 25, 320]), flag(rng)
    constants = {"step": i64(rng.integers(1, length)), "window": normal(rng, length) / length**0.5}
    x = normal(rng, n, 2 * length + 3, 1)
    # ONNX Runtime is off by 1e-4 unless the length is a power of two.
    return Trial("STFT", {"x": x}, {"onesided": one_sided}, constants, oracle=by_reference)


def mel_weights(rng, n):
    constants = {"bands": i64(pick(rng, [8, 80])), "length": i64(pick(rng, [64, 400])), "rate": i64(16000)}
    inputs = {"low": f32(rng.uniform(0, 100)), "high": f32(rng.uniform(4000, 8000))}
    return Trial("MelWeightMatrix", inputs, {}, constants, [*constants, *inputs])


def determinant(rng, n):
    size = pick(rng, [1, 2, 3, 4, 5, 9])
    x = normal(rng, n, 2, size, size) / f32(size**0.5)
    x[0, 0, :, 0] = 0
    x[0, 1] = np.eye(size)[rng.permutation(size)]
    return Trial("Det", {"x": x})


def loss(rng, n):
    kind, others = (
        pick(rng, ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]),
        numbers(rng, 2, 4, flag(rng) * 2),
    )
    attributes = {"reduction": pick(rng, ["none", "sum", "mean"]), "ignore_index": pick(rng, [-100, 2])}
    constants = {"weights": f32(rng.uniform(0.5, 2, 7))} if flag(rng) else {}
    targets = pick(rng, [i32, i64])(rng.integers(3, 7, (n, *others)))
    targets.flat[1::3] = attributes["ignore_index"]
    return Trial(
        kind, {"x": normal(rng, n, 7, *others), "targets": targets}, attributes, constants, oracle=by_reference
    )


def causal_conv(rng, n):
    size, length, has_past = pick(rng, [2, 4]), pick(rng, [1, 9]), flag(rng)
    attributes, constants = (
        {"activation": pick(rng, ["none", "silu"])},
        {"w": normal(rng, 6, 1, size), "b": normal(rng, 6)},
    )
    inputs = {"x": normal(rng, n, 6, length)} | ({"past": normal(rng, n, 6, size - 1)} if has_past else {})
    operands = ["x", "w", "b", "past"][: 3 + has_past]
    return Trial("CausalConvWithState", inputs, attributes, constants, operands, ["y", "state"], 27, by_reference)


def linear_attention(rng, n):
    """Here the steps are the range, and cross several chunks."""
    rule, group = pick(rng, ["linear", "gated", "delta", "gated_delta", "gated_delta"]), pick(rng, [1, 2])
    decays, rates, has_past = pick(rng, [2, 16]), pick(rng, [1, 2]), flag(rng)
    steps = 1 if n == 2 else 150
    keys = normal(rng, 2, steps, 2, 8)
    inputs = {"q": normal(rng, 2, steps, 16 * group), "v": normal(rng, 2, steps, 12)}
    inputs["k"] = (keys / np.linalg.norm(keys, axis=-1, keepdims=True)).reshape(2, steps, 16)
    inputs |= {"past": normal(rng, 2, 2, 8, 6)} if has_past else {}
    inputs |= {"decay": f32(-(rng.uniform(0, 1.2, (2, steps, decays)) ** 8))} if "gated" in rule else {}
    inputs |= {"rate": f32(rng.uniform(0, 1, (2, steps, rates)))} if "delta" in rule else {}
    operands = [name if name in inputs else "" for name in ("q", "k", "v", "past", "decay", "rate")]
    attributes = {"update_rule": rule, "q_num_heads": 2 * group, "kv_num_heads": 2}
    return Trial("LinearAttention", inputs, attributes, {}, operands, ["y", "state"], 27, by_reference)


def batch_norm_in_training(rng, n):
    constants = {name: f32(rng.uniform(0.5, 2, 4)) for name in ("scale", "bias", "mean", "variance")}
    attributes, x = {"training_mode": 1, "momentum": 0.75}, normal(rng, n, 4, 6) + 3
    outputs = ["y", "new_mean", "new_variance"]
    return Trial("BatchNormalization", {"x": x}, attributes, constants, outputs=outputs, oracle=by_reference)


def tf_idf(rng, n):
    pairs = [int(item) for code in rng.permutation(16)[:5] for item in divmod(code, 4)]
    attributes = {"pool_int64s": [0, 2, 3, *pairs, 0, 1, 2, 1, 1, 1], "ngram_counts": [0, 3, 13]}
    attributes |= {"ngram_indexes": rng.permutation(10).tolist(), "weights": rng.uniform(0, 1, 10).tolist()}
    attributes |= {"min_gram_length": pick(rng, [1, 2]), "max_gram_length": pick(rng, [2, 3])}
    attributes |= {"max_skip_count": pick(rng, [0, 2]), "mode": pick(rng, ["TF", "IDF", "TFIDF"])}
    return Trial("TfIdfVectorizer", {"x": i32(rng.integers(4, size=(n, 20)))}, attributes)


def trees(rng, n, count=5, depth=4):
    """Complete trees, numbered as heaps, whose splits and features are small whole numbers so that they tie."""
    interior = 2**depth - 1
    nodes = count * interior
    tree, place = np.divmod(np.arange(nodes), interior)
    modes, after = rng.integers(7, size=nodes), int(rng.integers(3))
    attributes = {
        "n_targets": 3,
        "aggregate_function": int(rng.integers(4)),
        "tree_roots": list(range(0, nodes, interior)),
        "nodes_featureids": rng.integers(6, size=nodes).tolist(),
        "nodes_modes": numpy_helper.from_array(modes.astype(np.uint8)),
        "nodes_splits": numpy_helper.from_array(f32(rng.integers(4, size=nodes))),
        "nodes_missing_value_tracks_true": rng.integers(2, size=nodes).tolist(),
        "leaf_targetids": rng.integers(3, size=nodes + count).tolist(),
        "leaf_weights": numpy_helper.from_array(normal(rng, nodes + count)),
        "membership_values": numpy_helper.from_array(
            f32([v for _ in range((modes == 6).sum()) for v in [*rng.permutation(4)[: rng.integers(1, 4)], np.nan]])
        ),
    }
    for side, name in enumerate(["false", "true"], 1):
        is_leaf = 2 * place + side >= interior
        attributes[f"nodes_{name}leafs"] = is_leaf.astype(int).tolist()
        attributes[f"nodes_{name}nodeids"] = (2 * place + side + tree * interior + is_leaf * (tree - interior)).tolist()
    x = f32(rng.integers(5, size=(n, 6)))
    raw = Trial("ai.onnx.ml.TreeEnsemble", {"x": np.where(x == 4, np.nan, x)}, attributes)
    # ONNX Runtime swaps the numbers of SOFTMAX and LOGISTIC, so the transform is applied here.
    transform = [f32, softmax, lambda scores: 1 / (1 + np.exp(-scores))][after]
    return replace(
        raw,
        attributes=attributes | {"post_transform": after},
        oracle=lambda _, inputs: [transform(by_runtime(raw.model(raw), inputs)[0])],
    )


def feature_step(kind, **attributes):
    def family(rng, n):
        x = f32(rng.integers(-2, 3, (n, 3)))
        x[0] = 0
        return Trial(f"ai.onnx.ml.{kind}", {"x": x}, attributes)

    return pytest.param(family, id="_".join([kind, attributes.get("norm", "")]))


def check(stair, folder, family, seed):
    trials = [family(np.random.default_rng(seed), n) for n in (2, 5)]
    write_trials(folder, trials)
    is_ranged = any(a.shape != b.shape for a, b in zip(*(trial.inputs.values() for trial in trials), strict=True))
    stair(
        "test",
        folder,
        *(["--dim", "n=1..200", "--set", "unforked=1"] if is_ranged else []),
        *QUICK,
        "--rtol",
        1e-4,
        "--atol",
        2e-5,
    )


FAMILIES = [
    *(resize, pad, max_pool_with_indices, conv_transpose_to_a_shape),
    *(grid_sample, affine_grid, roi_align, max_roi_pool, deform_conv, columns_to_image, fourier, short_time_fourier),
    *(mel_weights, determinant, loss, causal_conv, linear_attention, batch_norm_in_training, tf_idf, trees),
]


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(n, marks=pytest.mark.full) for n in range(3, 12))])
@pytest.mark.parametrize("family", FAMILIES)
def test_family(stair, tmp_path, family, seed):
    check(stair, tmp_path, family, seed)


@pytest.mark.parametrize(
    "family",
    [
        feature_step("Scaler", offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, 4.0]),
        *(feature_step("Normalizer", norm=norm) for norm in ("MAX", "L1", "L2")),
        feature_step("Imputer", imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=1.0),
        feature_step("LabelEncoder", keys_floats=[2.0, -1.0, 0.0], values_int64s=[5, 9, 4], default_int64=77),
        feature_step("LinearRegressor", coefficients=[1.0, 2.0, 3.0, -4.0, 5.0, 0.5], intercepts=[1.0, 9.0], targets=2),
    ],
)
def test_feature_steps(stair, tmp_path, family):
    check(stair, tmp_path, family, 0)
