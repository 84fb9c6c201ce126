"""The `--json` form of a report."""

import json
from dataclasses import asdict
from datetime import datetime
from typing import Any

from pydantic.alias_generators import to_camel


def render_json(report: Any, **first_values: object) -> str:
    """`report` is a dataclass. Its field names become camelCase keys, after `first_values`."""
    values = asdict(report, dict_factory=lambda items: {to_camel(k): v for k, v in items})
    return json.dumps(first_values | values, indent=2, default=datetime.isoformat)
