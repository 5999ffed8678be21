"""Each earlier definition of an operator, back to opset 7, means what ONNX Runtime takes it to mean.

ONNX's backend tests use the latest definitions. Here each one-node test is rewritten for every earlier definition
that accepts it, with the inputs that were once attributes turned back. Opset 6 is older than ONNX Runtime reads, and
has backend tests of its own.
"""

import re
from collections import defaultdict
from functools import cache

import onnx
import pytest
from onnx import defs, helper

from tests.conformance.run import DATA, call, read_passing
from tests.harness.oracle import run_oracle
from tests.harness.tensors import read_tensors, write_tensors
from tests.operators.trial import QUICK

RENAMED = {"constant_value": "value", "K": "k"}
OLD_MODES = {b"linear": b"bilinear", b"cubic": b"bicubic"}
BATCHES = 8
# Where ONNX Runtime departs from the definition: OneHot-9 has no negative indices, and Resize-10 no cubic mode. It
# fails the other tests under the latest definitions too.
UNSOUND = re.compile(
    r"onehot_.*negative.*_at_9|resize_.*cubic.*_at_10"
    r"|dft_|maxunpool_.*output_shape|resize_downsample_scales_\w+_align_corners"
)


@cache
def earlier_opsets():
    versions = defaultdict(set)
    for schema in defs.get_all_schemas_with_history():
        versions[schema.name] |= set() if schema.domain else {max(schema.since_version, 7)}
    return {name: sorted(found)[:-1] for name, found in versions.items()}


def rewrite(model, values, opset):
    """The model and its inputs under an earlier definition."""
    old = onnx.ModelProto.FromString(model.SerializeToString())
    node, inputs = old.graph.node[0], dict(zip((value.name for value in old.graph.input), values, strict=True))
    then, now = defs.get_schema(node.op_type, opset), defs.get_schema(node.op_type, old.opset_import[0].version)
    for position, formal in reversed(list(enumerate(now.inputs[: len(node.input)]))):
        name = RENAMED.get(formal.name, formal.name)
        if name in then.attributes and position == len(node.input) - 1:
            given = node.input.pop()
            if given and inputs[given].size:
                is_list = then.attributes[name].type.name.endswith("S")
                value = inputs.pop(given)
                node.attribute.append(helper.make_attribute(name, value.ravel().tolist() if is_list else value.item()))
                old.graph.input.remove(next(info for info in old.graph.input if info.name == given))
    if node.op_type == "Resize" and opset == 10 and len(node.input) == 3 and not node.input[1]:
        del node.input[1]
    for attribute in node.attribute:
        if node.op_type == "GridSample" and opset < 20 and attribute.s in OLD_MODES:
            attribute.s = OLD_MODES[attribute.s]
    for output in old.graph.output:
        output.ClearField("type")
    old.opset_import[0].version, old.ir_version = opset, 10
    return old, inputs


@cache
def candidates():
    """For each earlier definition, the tests of its operator."""
    found = defaultdict(list)
    for name in sorted(name for name in read_passing() if name.startswith("node/") and "expanded" not in name):
        model = onnx.load(DATA / name / "model.onnx")
        types = {value.type.tensor_type.elem_type for value in [*model.graph.input, *model.graph.output]}
        if len(model.graph.node) == 1 and max(types) < onnx.TensorProto.BFLOAT16:
            for opset in earlier_opsets()[model.graph.node[0].op_type]:
                if opset < model.opset_import[0].version:
                    found[model.graph.node[0].op_type, opset].append((name, model))
    return sorted(found.items())


def write_case(folder, name, model, opset):
    """False if ONNX Runtime finds the test invalid under that definition, or has no kernel for it."""
    old, inputs = rewrite(model, read_tensors(DATA / name / "test_data_set_0", "input"), opset)
    try:
        outputs = run_oracle(old.SerializeToString(), inputs)
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):
            raise
        return False
    write_tensors(folder / "test_data_set_0", "input", inputs.items())
    write_tensors(folder / "test_data_set_0", "output", [("", output) for output in outputs])
    onnx.save(old, folder / "model.onnx")
    return True


@pytest.mark.parametrize("most", [1, pytest.param(100, marks=pytest.mark.full)])
@pytest.mark.parametrize("batch", range(BATCHES))
def test_earlier_definitions(tmp_path, batch, most):
    folders = []
    for (_, opset), tests in candidates()[batch::BATCHES]:
        places = ((tmp_path / f"{name[5:]}_at_{opset}", name, model) for name, model in tests)
        written = (place[0] for place in places if not UNSOUND.search(place[0].name) and write_case(*place, opset))
        folders += [folder for _, folder in zip(range(most), written, strict=False)]
    assert len(folders) >= 20
    result = call("test", *folders, *QUICK)
    assert result.returncode == 0, "\n".join(line for line in result.stdout.splitlines() if "error: " in line)
