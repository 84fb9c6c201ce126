"""The JSON Schema of a stack file, for completion and validation in editors."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from kubewright.config.cluster import ClusterConfig
from kubewright.config.errors import CLUSTER_KEY

SCHEMA_FILE = "stack.schema.json"
MODELINE = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"


class _EditorSchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        """`tier: 1` and `gpu: true` are coerced to strings, so the schema must allow them."""
        mapping = super().dict_schema(schema)
        if mapping.get("additionalProperties") == {"type": "string"}:
            mapping["additionalProperties"] = {"type": ["string", "integer", "boolean"]}
        return mapping

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        return {"oneOf": super().tagged_union_schema(schema)["oneOf"], "required": ["kind"]}


def build_stack_schema() -> dict[str, Any]:
    cluster = ClusterConfig.model_json_schema(schema_generator=_EditorSchemaGenerator)
    definitions = cluster.pop("$defs")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Kubewright stack file",
        "type": "object",
        "required": ["config"],
        "properties": {
            "config": {
                "type": "object",
                "required": [CLUSTER_KEY],
                "properties": {CLUSTER_KEY: cluster},
            }
        },
        "$defs": definitions,
    }


def render_stack_schema() -> str:
    return json.dumps(build_stack_schema(), indent=1) + "\n"
