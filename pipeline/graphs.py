"""A bundle's graphs, with their probe."""

from inference import bundle
from pipeline.export import BATCH_SIZES, to_onnx
from pipeline.generators import Generator, Graphs

CHECKED_PIXELS = 1 << 19


def example_count(generator: Generator) -> int:
    """How many rows the graphs are checked on. Large images get few, since each takes seconds."""
    return min(max(BATCH_SIZES), max(2, CHECKED_PIXELS // generator.size**2))


def export_all(graphs: Graphs) -> dict[str, bytes]:
    exported = {name: to_onnx(name, *graph) for name, graph in graphs.items()}
    probe = {key: array for _, arrays in exported.values() for key, array in arrays.items()}
    return {name: data for name, (data, _) in exported.items()} | {bundle.PROBE: bundle.pack(**probe)}
