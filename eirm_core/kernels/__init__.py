"""The compiled inner loops. They take bare arrays and know nothing of models."""

from pathlib import Path


def compiled() -> bool:
    """Whether numba has kept the kernels of this installation, so that a fit will not stop to compile them."""
    from eirm_core.kernels import grid

    return any(Path(str(grid.posterior.stats.cache_path)).glob("grid.posterior-*.nbi"))
