"""The compiled inner loops. They take bare arrays and know nothing of models."""

from pathlib import Path


def compiled() -> bool:
    """Whether numba's disk cache holds the current kernels, so that a fit will not stop to compile them."""
    from eirm_core.kernels import grid

    written = Path(grid.__file__).stat().st_mtime
    indexes = Path(str(grid.posterior.stats.cache_path)).glob("grid.posterior-*.nbi")
    return any(index.stat().st_mtime >= written for index in indexes)
