"""Run work on Ray: `with connect(params.cluster) as cluster:`, then `train`, `map` or `share`.

Ray is imported inside functions, because it reads its settings on import and because stages that find their work
cached should not wait for it.
"""

from pipeline.cluster.work import Cluster, check, connect

__all__ = ["Cluster", "check", "connect"]
