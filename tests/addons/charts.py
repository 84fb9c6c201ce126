"""Builds Helm charts and Kubernetes objects for the tests of add-ons."""

import json

# Renders the release's values into a ConfigMap that has the release's name.
VALUES_TEMPLATE = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }} }
data:
  values: {{ toJson .Values | quote }}
"""


def write_chart(chart_directory, name, version, *templates):
    chart = chart_directory / f"{name}-{version}"
    (chart / "templates").mkdir(parents=True)
    metadata = {"apiVersion": "v2", "name": name, "version": version}
    (chart / "Chart.yaml").write_text(json.dumps(metadata))
    for index, template in enumerate(templates):
        (chart / f"templates/{index}.yaml").write_text(template)


def build_object(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def build_crd(kind, *versions):
    """A namespaced kind of the group example.com that accepts any field."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [
            {"name": name, "served": True, "storage": name == versions[-1], "schema": schema}
            for name in versions
        ],
    }
    name = f"{plural}.example.com"
    return build_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)
