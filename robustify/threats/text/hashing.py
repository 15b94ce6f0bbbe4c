"""Hash the tables that define a threat, so that reports can be checked for comparability."""

import hashlib
import json


def compute_hash(*parts: object) -> str:
    """Return a 16-digit hash of JSON values and sets, which is stable across processes."""
    return hashlib.sha256(json.dumps(parts, default=sorted).encode()).hexdigest()[:16]
