"""What each command does, through the public library."""

from __future__ import annotations

import json
from typing import Any

import piazzi as pz


def fit(file: str, model: str, as_json: bool = False, **options: Any) -> int:
    result = pz.fit(model, file, **options)
    print(json.dumps(result.to_dict(), allow_nan=False) if as_json else result)
    return 0
