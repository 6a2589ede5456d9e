"""The size of numeric libraries' thread pools. A task inherits one thread each from the fork server."""

import os

_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS"),
)


def variables(cores: int) -> dict[str, str]:
    """What libraries read when they are loaded. Arrow reads OpenMP's."""
    return dict.fromkeys(_VARIABLES, str(cores))


def widen(cores: int) -> None:
    """For this process's libraries, whether loaded or not, and for the programs that it starts."""
    if cores > 1:
        import pyarrow
        import threadpoolctl

        os.environ.update(variables(cores))
        pyarrow.set_cpu_count(cores)
        threadpoolctl.threadpool_limits(cores)
