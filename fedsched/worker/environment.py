"""Which of the server's variables its tasks get. Any other may be a secret."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

_PASSED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_*", "TZ", "TZDIR", "TMPDIR"),
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYTHONHASHSEED", "PYTHONUTF8"),
    *("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX", "PYTHONWARNINGS", "PYTHONUNBUFFERED"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "LD_LIBRARY_PATH", "XDG_CACHE_HOME"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "OPENBLAS_*", "OMP_*", "MKL_*", "MALLOC_*"),
    *("CUDA_HOME", "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
)


def for_tasks(variables: Mapping[str, str], also: Sequence[str] = ()) -> dict[str, str]:
    """`also` holds further names or globs. Not even they pass a FEDSCHED_ variable on."""
    return {
        name: value
        for name, value in variables.items()
        if not name.startswith("FEDSCHED_") and any(fnmatchcase(name, glob) for glob in (*_PASSED, *also))
    }
