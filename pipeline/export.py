"""PyTorch networks to ONNX graphs that are checked against them."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inference.backends.onnx_runtime import Session
from inference.classifier import Floats
from inference.errors import BundleError

BATCH_SIZES = (1, 2, 5)
CHECKED_VALUES = 1 << 21  # in one batch; two 1024² images at once would take GBs
TOLERANCE = 1e-3


def to_onnx(
    name: str, network: nn.Module, batched: Sequence[Tensor], fixed: Sequence[Tensor] = ()
) -> tuple[bytes, dict[str, Floats]]:
    """The graph, and its probe: one row of the inputs, with PyTorch's output.

    The network takes `batched`, which have at least two rows and any number in the graph, then `fixed`.
    """
    network = network.eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    for noisy in ("torch.onnx", "onnxscript"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (*(x[:2].contiguous() for x in batched), *fixed),
            dynamic_shapes=(*({0: "batch"} for _ in batched), *(None for _ in fixed)),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes where each operator came from, with the absolute path of the source file.
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    data: bytes = model.SerializeToString()

    # A row at a time, and before the session holds its own memory.
    with torch.inference_mode():
        rows = zip(*(x.contiguous().split(1) for x in batched), strict=True)
        outputs = torch.cat([network(*row, *fixed) for row in rows]).contiguous()
    most = max(1, CHECKED_VALUES // max(x[0].numel() for x in (*batched, outputs)))
    session = Session(name, data, torch.get_num_threads())
    for size in sorted({min(size, len(outputs), most) for size in BATCH_SIZES}, reverse=True):
        inputs, expected = [*(x[:size].contiguous() for x in batched), *fixed], outputs[:size].numpy()
        error = np.abs(session(*(x.numpy() for x in inputs)) - expected).max() / max(1, np.abs(expected).max())
        if not error <= TOLERANCE:
            raise BundleError(f"{name} differs from its PyTorch network by {error:.2g} on a batch of {size}.")
    return data, {f"{name}.output": expected} | {f"{name}.input{i}": x.numpy() for i, x in enumerate(inputs)}
