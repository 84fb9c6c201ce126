"""Truncated SHA-256 digests. Machine names and state contain them, so they must not change."""

import hashlib
import json


def compute_digest(value: object, length: int = 16) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]
