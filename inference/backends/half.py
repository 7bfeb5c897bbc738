"""Half precision for GPUs, written into the graph, since TensorRT takes its types from there.

Only convolutions change: they are nearly all of the work. Styles, demodulation and normalisation, whose sums of
squares are what overflows, stay in float32.
"""

from importlib.util import find_spec
from typing import Any

import numpy as np

# In float16 each image's input is scaled to peak at PEAK, and each filter's absolute sum is at most GAIN. So no sum,
# whole or partial, passes PEAK · GAIN = 32,768, and float16 reaches 65,504. bfloat16 has float32's own range.
PEAK, GAIN = 256.0, 128.0


def available() -> bool:
    return find_spec("onnx") is not None


def convert(data: bytes, precision: str) -> bytes:
    """The same graph, with float32 inputs and outputs."""
    if precision == "float32":
        return data
    import onnx

    model = onnx.load_from_string(data)
    graph, rewriter = model.graph, _Rewriter(onnx, precision)
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type in ("Conv", "ConvTranspose") and all(name in weights for name in node.input[1:]):
            rewriter.convolve(node, *(onnx.numpy_helper.to_array(weights[name]) for name in node.input[1:]))
        elif node.op_type == "Transpose" and node.input[0] in weights:  # the exporter folds only small ones
            turned = onnx.numpy_helper.to_array(weights[node.input[0]]).transpose(*(a.ints for a in node.attribute))
            weights[node.output[0]] = onnx.numpy_helper.from_array(turned, node.output[0])
        else:
            rewriter.nodes.append(node)
    used = {name for node in rewriter.nodes for name in node.input}
    constants = [tensor for name, tensor in weights.items() if name in used] + rewriter.constants
    graph.CopyFrom(onnx.helper.make_graph(rewriter.nodes, graph.name, graph.input, graph.output, constants))
    return bytes(model.SerializeToString())


class _Rewriter:
    def __init__(self, onnx: Any, precision: str) -> None:
        self.onnx, self.precision = onnx, precision
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        name = f"half_constant_{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"half_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def convolve(self, node: Any, weight: Any, bias: Any = None) -> None:
        x, undo, rest = node.input[0], None, tuple(range(1, weight.ndim))
        half = self.onnx.TensorProto.BFLOAT16
        if self.precision == "float16" or node.op_type == "ConvTranspose":  # TensorRT cannot build one in bfloat16
            half = self.onnx.TensorProto.FLOAT16
            sums = np.abs(weight).sum(rest if node.op_type == "Conv" else (0, *rest[1:]))
            excess = max(float(sums.max()), 1e-20) / GAIN
            peak = self.apply("ReduceMax", self.apply("Abs", x), self.constant(rest, np.int64))
            unit = self.apply("Div", self.apply("Max", peak, self.constant(1e-20)), self.constant(PEAK))
            x, weight, undo = (
                self.apply("Div", x, unit),
                weight / excess,
                self.apply("Mul", unit, self.constant(excess)),
            )
        stored = self.constant(weight, self.onnx.helper.tensor_dtype_to_np_dtype(half))
        y = self.apply(node.op_type, self.apply("Cast", x, to=half), stored)
        self.nodes[-1].attribute.extend(node.attribute)
        y = self.apply("Cast", y, to=self.onnx.TensorProto.FLOAT)
        if undo:
            y = self.apply("Mul", y, undo)
        if bias is not None:
            self.apply("Add", y, self.constant(np.expand_dims(bias, rest[:-1])))
        self.nodes[-1].output[0] = node.output[0]
