"""Random streams keyed by what they are for, so that no result depends on the layout or on a resume."""

import hashlib

import numpy as np


def stream(purpose: str, *key: int) -> np.random.Generator:
    # Hashed, because NumPy seeds [1, 2] and [1, 2, 0] alike.
    entropy = hashlib.sha256(f"{purpose}:{[int(part) for part in key]}".encode()).digest()
    return np.random.default_rng(int.from_bytes(entropy))


def torch_seed(purpose: str, *key: int) -> int:
    """A seed for torch, whose CPU generator ignores the bits above 32."""
    return int(stream(purpose, *key).integers(2**32))
