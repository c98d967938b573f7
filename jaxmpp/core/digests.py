"""Short hashes that are the same in every process."""

import hashlib
import json
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike


def digest(data: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def array_digest(x: ArrayLike) -> str:
    if isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            x = jax.random.key_data(x)
    x = np.asarray(x)
    return f"{x.dtype.str}{list(x.shape)} {hashlib.sha256(x.tobytes()).hexdigest()[:16]}"
