"""Validates requests and responses against Hetzner's OpenAPI document, and builds samples."""

import functools
import json
import re

import jsonschema

from tests import environment


def _convert_to_json_schema(node):
    """Convert OpenAPI 3.0's `nullable` to JSON Schema's `anyOf`."""
    if isinstance(node, list):
        return [_convert_to_json_schema(item) for item in node]
    if not isinstance(node, dict):
        return node
    converted = {
        key: _convert_to_json_schema(value) for key, value in node.items() if key != "nullable"
    }
    return {"anyOf": [{"type": "null"}, converted]} if node.get("nullable") is True else converted


@functools.cache
def _load_document():
    file = environment.get_shared_file("data/hcloud-openapi/hcloud.json")
    return _convert_to_json_schema(json.loads(file.read_text()))


def _build_reference(name):
    return {"$ref": f"#/components/schemas/{name}"}


def validate_value(schema, value):
    """`schema` is a JSON schema, or the name of one in the OpenAPI document."""
    schema = _build_reference(schema) if isinstance(schema, str) else schema
    validator = jsonschema.Draft7Validator({**schema, "components": _load_document()["components"]})
    return [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(value)]


def validate_exchange(method, path, query, body, status, response_body):
    """Return the violations of the OpenAPI document in one request and its response."""
    template = re.sub(r"/\d+", "/{id}", path)
    operation = _load_document()["paths"].get(template, {}).get(method.lower())
    if operation is None:
        return [f"there is no {method} {template}"]
    parameter_names = {parameter["name"] for parameter in operation.get("parameters", ())}
    errors = [f"{template} has no parameter {name}" for name in {*query} - parameter_names]
    response = operation["responses"].get(str(status) if status < 400 else "4xx")
    if response is None:
        return [*errors, f"{method} {template} never returns {status}"]
    for part, value in ((operation.get("requestBody", {}), body), (response, response_body)):
        if "content" in part:
            errors += validate_value(part["content"]["application/json"]["schema"], value)
    return errors


def build_sample(name, /, **fields):
    """Return the minimal valid object of the schema `name`, updated with `fields`."""
    return _build_minimal_value(_build_reference(name)) | fields


def _build_minimal_value(schema):
    if "$ref" in schema:
        return _build_minimal_value(
            _load_document()["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        )
    if choices := schema.get("anyOf") or schema.get("allOf") or schema.get("oneOf"):
        return _build_minimal_value(choices[0])
    if "enum" in schema:
        return schema["enum"][0]
    kind = schema.get("type", "object")
    if kind == "object":
        return {
            key: _build_minimal_value(schema["properties"][key])
            for key in schema.get("required", ())
        }
    empty = {"null": None, "array": [], "boolean": False, "string": schema.get("example", "x")}
    return empty.get(kind, schema.get("minimum", 1))
