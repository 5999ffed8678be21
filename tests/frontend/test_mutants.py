"""Well-formed files with absurd contents, which mutating bytes seldom makes, are refused or give a valid graph."""

import random
from contextlib import suppress
from functools import cache

import onnx
import pytest
from onnx import helper

from tests.conformance.run import DATA
from tests.frontend.tool import RefusedError, import_model
from tests.harness.tensors import read_tensors

INTEGERS = [0, 0, 1, 1, -1, -1, 2, 3, -2, 7, 24, 65, 2**30, 2**31, -(2**31), 2**40, 2**57, 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e30, float("inf"), float("nan")]
TYPES = [1, 2, 3, 6, 7, 9, 10, 11, 13]


@cache
def originals():
    """ONNX's one-node backend tests, with their small inputs made constants."""
    models = []
    for path in sorted(DATA.glob("node/*/model.onnx")):
        model = onnx.load(path)
        if len(model.graph.node) > 1 or any(i.type.tensor_type.elem_type not in TYPES for i in model.graph.input):
            continue
        values = read_tensors(path.parent / "test_data_set_0", "input")
        for info, value in list(zip(model.graph.input, values, strict=True))[1:]:
            if value.size <= 8 and value.dtype in ("int64", "float32"):
                kind = info.type.tensor_type.elem_type
                model.graph.initializer.append(helper.make_tensor(info.name, kind, value.shape, value.ravel()))
                model.graph.input.remove(info)
        for output in model.graph.output:
            output.ClearField("type")
        models.append(model)
    return models


def mutate_numbers(rng, numbers, choices):
    action = rng.random()
    if action < 0.1 or not numbers:
        numbers.append(rng.choice(choices))
    elif action < 0.2:
        numbers.pop()
    else:
        numbers[rng.randrange(len(numbers))] = rng.choice(choices)


def mutate_attribute(rng, node):
    with suppress(onnx.defs.SchemaError, IndexError):
        name, schema = rng.choice(sorted(onnx.defs.get_schema(node.op_type).attributes.items()))
        found = [attribute for attribute in node.attribute if attribute.name == name]
        attribute = found[0] if found else node.attribute.add(name=name, type=int(schema.type))
        attribute.i, attribute.f = rng.choice(INTEGERS), rng.choice(REALS)
        mutate_numbers(rng, attribute.ints, INTEGERS)


def mutate_input(rng, tensor):
    sizes, action = tensor.shape.dim, rng.random()
    if action < 0.15:
        tensor.elem_type = rng.choice(TYPES)
    elif action < 0.25 or not sizes:
        for _ in range(rng.choice([1, 1, 20])):
            sizes.add(dim_value=1)
    elif action < 0.35:
        sizes.pop()
    elif action < 0.65:
        rng.choice(sizes).dim_param = rng.choice("nm")
    else:
        rng.choice(sizes).dim_value = abs(rng.choice(INTEGERS[:-1]))


def mutant(seed):
    rng, model = random.Random(seed), onnx.ModelProto()
    model.CopyFrom(rng.choice(originals()))
    graph = model.graph
    for _ in range(rng.randint(1, 3)):
        action = rng.random()
        if action < 0.3:
            mutate_attribute(rng, graph.node[0])
        elif action < 0.55 and graph.initializer:
            tensor = rng.choice(graph.initializer)
            numbers, choices = (tensor.int64_data, INTEGERS) if tensor.data_type == 7 else (tensor.float_data, REALS)
            mutate_numbers(rng, numbers, choices)
            tensor.dims[:] = [len(numbers)]
        elif action < 0.62:
            model.opset_import[0].version = rng.randint(6, 27)
        elif action < 0.68:
            graph.node[0].op_type = rng.choice(originals()).graph.node[0].op_type
        elif graph.input:
            mutate_input(rng, rng.choice(graph.input).type.tensor_type)
    return model


BATCHES = [(first, 250) for first in range(0, 1500, 250)]
BATCHES += [pytest.param(first, 1500, marks=pytest.mark.full) for first in range(1500, 30_000, 1500)]


@pytest.mark.parametrize(("first", "count"), BATCHES)
def test_mutants(first, count):
    accepted = 0
    for seed in range(first, first + count):
        model = mutant(seed)
        names = {size.dim_param for value in model.graph.input for size in value.type.tensor_type.shape.dim} - {""}
        with suppress(RefusedError):
            import_model(model, dims={name: (int(name == "n"), 64) for name in names})
            accepted += 1
    assert count / 5 < accepted < count * 4 / 5
