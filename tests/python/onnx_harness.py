"""Builds small ONNX models from text, and compares Tegula with ONNX Runtime on them."""

import numpy as np
import onnx
import pytest

from harness import Module, assert_matches, tegula


def parse(text, opset=21, **weights):
    """A model from ONNX's text syntax. Keywords become its initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def single_node(op, inputs, outputs=1, opset=21, constants=(), **attributes):
    """A model of one node, whose outputs are floats unless given as a list of element types.

    An input is an array or None. Those whose numbers are in `constants` become initializers.
    """
    domain, _, kind = op.rpartition(".")
    names = ["" if array is None else f"x{number}" for number, array in enumerate(inputs)]
    elements = [onnx.TensorProto.FLOAT] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{number}" if element else "" for number, element in enumerate(elements)]

    model = parse("main () => () {}", opset)
    graph = model.graph
    graph.node.append(onnx.helper.make_node(kind, names, results, domain=domain, **attributes))
    for number, array in enumerate(inputs):
        if array is None:
            continue
        tensor = onnx.numpy_helper.from_array(array, names[number])
        if number in constants:
            graph.initializer.append(tensor)
        else:
            graph.input.append(
                onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
    for name, element in zip(results, elements, strict=True):
        if name:
            graph.output.append(onnx.helper.make_tensor_value_info(name, element, None))
    return model


def save(folder, model):
    path = folder / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path


def compile_model(folder, model, *flags):
    tegula("compile", save(folder, model), "-o", folder / "model.tgm", *flags)
    return Module(folder / "model.tgm")


def refusal(folder, model, *flags):
    """The message with which a model is refused."""
    path = save(folder, model)
    return tegula("compile", path, "-o", folder / "model.tgm", *flags, exit_code=2).stderr


def failure(module, inputs):
    """The message with which a call fails."""
    return tegula("run", module.path, *module.input_flags(inputs), exit_code=2).stderr


def reference(model, inputs):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in session.get_inputs()]
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def check(folder, model, *calls, tolerance=None):
    """Compiles once, and compares each call, which is a list of arguments."""
    module = compile_model(folder, model)
    for inputs in calls:
        expected = reference(model, inputs)
        assert_matches(module.run(inputs, expected), expected, tolerance)
    return module


def check_node(folder, op, *inputs, constants=(), tolerance=None, **options):
    model = single_node(op, inputs, constants=constants, **options)
    given = [x for number, x in enumerate(inputs) if x is not None and number not in constants]
    return check(folder, model, given, tolerance=tolerance)
