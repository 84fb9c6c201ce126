"""Validates a resource's inputs against its provider's Pulumi schema."""

import json

from kubewright.core.properties import UNKNOWN

_TYPES = {"string": str, "boolean": bool, "number": float, "array": list, "object": dict}


class Schema:
    def __init__(self, file):
        self._document = json.loads(file.read_text())

    def _get_resource_spec(self, token):
        return self._document["resources"].get(token)

    def validate_inputs(self, token, inputs):
        if (resource := self._get_resource_spec(token)) is None:
            return [f"{token} is not in the schema"]
        properties, required = resource["inputProperties"], resource.get("requiredInputs", ())
        return list(self._validate_object("", inputs, properties, required))

    def get_replacement_keys(self, token):
        properties = self._get_resource_spec(token)["inputProperties"]
        return {key for key, spec in properties.items() if spec.get("willReplaceOnChanges")}

    def get_output_properties(self, token):
        return self._get_resource_spec(token)["properties"]

    def _validate_object(self, path, values, properties, required):
        yield from (f"{path}{key} is required" for key in required if key not in values)
        for key, value in values.items():
            if key not in properties:
                yield f"{path}{key} is not a property"
            elif properties[key].get("deprecationMessage"):
                yield f"{path}{key} is deprecated"
            else:
                yield from self._validate_value(path + key, value, properties[key])

    def _validate_value(self, path, value, spec):
        if value == UNKNOWN:
            return
        if "oneOf" in spec:
            if all(list(self._validate_value(path, value, choice)) for choice in spec["oneOf"]):
                yield f"{path} fits none of its types"
            return
        if "$ref" in spec:
            name = spec["$ref"].removeprefix("#/types/").replace("%2F", "/")
            if name.startswith("pulumi.json"):
                return
            spec = self._document["types"][name]
        if not _has_type(spec["type"], value):
            yield f"{path} must be of type {spec['type']}"
        elif "enum" in spec and value not in [choice["value"] for choice in spec["enum"]]:
            yield f"{path} is not one of its choices"
        elif "properties" in spec:
            yield from self._validate_object(
                f"{path}.", value, spec["properties"], spec.get("required", ())
            )
        elif "items" in spec:
            for index, item in enumerate(value):
                yield from self._validate_value(f"{path}[{index}]", item, spec["items"])
        elif "additionalProperties" in spec:
            for key, item in value.items():
                yield from self._validate_value(f"{path}.{key}", item, spec["additionalProperties"])


def _has_type(kind, value):
    if kind == "integer":
        return type(value) is int
    return type(value) is _TYPES[kind] or (kind == "number" and type(value) is int)
