"""Every random stream is named, and derived from the run's seed and that name alone."""

import hashlib


def derive(seed: int, *name: str | int) -> int:
    """A 63-bit seed for the stream called `name`."""
    digest = hashlib.blake2b(":".join(map(str, (seed, *name))).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1
