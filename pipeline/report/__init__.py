"""The evaluation as one self-contained page."""

from pipeline.report.page import write

__all__ = ["write"]
