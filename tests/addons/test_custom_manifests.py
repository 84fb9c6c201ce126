"""Reading the YAML of `addons.manifests`."""

import json
import subprocess

import pytest
import yaml

from kubewright import ConfigError, load_config
from kubewright.config.custom_addons import CustomManifest
from kubewright.core.custom_manifests import get_object_id, load_manifests
from tests.addons.charts import build_crd
from tests.configs import build_local_config

HEADER = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
CUSTOM_HEADER = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: a}\n"
SCALARS = """
    on Off yes NO y n True tRUE ~ null = 0 -7 +7 0644 0o644 0999 0x1F 0b101 1_000 _1 1.5 .5 1. 1e3
    1.10 1.2.3 123e4567 1:30 22:22:22 2024-01-02 2024-01-02T03:04:05Z 500m 1Gi 'on' "0644"
"""


def load_objects(content, **settings):
    return load_manifests({"app": CustomManifest(content=content, **settings)})["app"]


def test_values_have_the_types_that_kubectl_gives_them():
    items = [*SCALARS.split(), "!!str 1", "&base {a: 1, b: 1}", "{<<: *base, b: 2}", "{a: 1, a: 2}"]
    content = CUSTOM_HEADER + "spec:\n" + "".join(f"- {item}\n" for item in items)
    command = ["kubectl", "annotate", "--kubeconfig=/dev/null", "--local", "-f-", "-ojson", "a=b"]
    result = subprocess.run(command, input=content, text=True, capture_output=True, check=True)
    expected, actual = json.loads(result.stdout)["spec"], load_objects(content)[0]["spec"]
    assert actual == expected
    assert [isinstance(v, bool) for v in actual] == [isinstance(v, bool) for v in expected]


def test_keys_and_the_whitespace_of_the_last_value_are_kept():
    content = f"{HEADER}data:\n  on: a\n  9000: b\n  script: |\n    echo $HOME ${{PATH}}\n"
    indented = "".join(f"  {line}" for line in content.splitlines(keepends=True))
    assert load_objects(indented)[0]["data"] == {
        "on": "a",
        "9000": "b",
        "script": "echo $HOME ${PATH}\n",
    }


def test_empty_documents_are_skipped_and_lists_are_expanded():
    content = """\
---
# a comment
---
{}
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: a, namespace: ignored}}
- {apiVersion: v1, kind: SecretList, items: [{metadata: {name: b, namespace: own}}]}
- {apiVersion: v1, kind: List, items: }
...
---
{apiVersion: example.com/v1, kind: AllowList, metadata: {name: c, uid: x}, status: {}}
---
"""
    objects = load_objects(content, namespace="apps")
    names = ["Namespace a", "Secret own/b", "AllowList apps/c"]
    assert [str(get_object_id(item)) for item in objects] == names
    assert "status" not in objects[2]
    assert "uid" not in objects[2]["metadata"]


def test_a_schema_may_have_the_largest_integer_as_its_maximum():
    crd = build_crd("Widget", "v1")
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["maximum"] = 2**63 - 1
    assert load_objects(yaml.safe_dump(crd)) == [crd]


def write_stack_file(directory, path):
    cluster = build_local_config() | {"addons": {"manifests": {"app": {"path": path}}}}
    file = directory / "Pulumi.test.yaml"
    file.write_text(yaml.safe_dump({"config": {"kubewright:cluster": cluster}}))
    return file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_file_beside_the_stack_file_may_have_byte_order_marks_and_crlf(tmp_path, encoding):
    content = f"\ufeff{HEADER}data:\n  text: |\n    é\n    b\n---\n\ufeff{CUSTOM_HEADER}"
    (tmp_path / "app.yaml").write_text(content, encoding, newline="\r\n")
    config = load_config(write_stack_file(tmp_path, "app.yaml"))
    config_map, widget = load_manifests(config.addons.manifests)["app"]
    assert (config_map["data"], widget["apiVersion"]) == ({"text": "é\nb\n"}, "example.com/v1")


@pytest.mark.parametrize("path", ["missing.yaml", "."])
def test_unreadable_file_is_an_error_of_the_stack_file(tmp_path, path):
    with pytest.raises(ConfigError, match=rf"addons.manifests.app.path: {tmp_path}.* be read"):
        load_config(write_stack_file(tmp_path, path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# nothing\n---\n", "contains no object"),
        ("hunter2", "line 1 has no valid apiVersion, kind, metadata.name"),
        (f"{HEADER}---\n- hunter2", "line 5 has no valid apiVersion"),
        (HEADER.replace("name", "generateName"), "has no valid metadata.name"),
        (HEADER + HEADER, "line 4 repeats the top-level key 'apiVersion'"),
        (f"{HEADER}---\n{HEADER.replace('a}', 'a, namespace: default}')}", "repeats ConfigMap a"),
        (f"{HEADER}data:\n\tkey: hunter2", "line 5 is not valid YAML"),
        (f"{HEADER}data: \x00", "line 4 is not text"),
        (f"{HEADER}data: {{debug: on}}", "data['debug'] that is not a string"),
        (f"{HEADER}data: [hunter2]", "has a data that is not a mapping"),
        (f"{HEADER}data: {{{{ .Values.data }}}}", "render templates first"),
        (f"{HEADER}data: !hunter2 x", "has an unsupported tag"),
        (f"{HEADER}sops: {{}}", "is encrypted with SOPS"),
        (f"{CUSTOM_HEADER}spec: &loop [*loop]", "exceeds 100 levels"),
        (f"{CUSTOM_HEADER}spec: 9007199254740993", "cannot represent exactly"),
        (f"{CUSTOM_HEADER}spec: .nan", "cannot represent exactly"),
        (CUSTOM_HEADER + "spec: ${kubewright:key}", "does not list 'key'"),
        (CUSTOM_HEADER + "${kubewright:key}: a", "is used in a key"),
        (HEADER.replace("a}", "'${kubewright:key}'}"), "placeholder in metadata"),
        (HEADER.replace("ConfigMap", "Secret") + "data:\n a: ${kubewright:key}", "use stringData"),
    ],
)
def test_invalid_content_is_reported_without_its_values(content, message):
    with pytest.raises(ConfigError) as error:
        load_objects(content)
    assert str(error.value).startswith("addons.manifests.app")
    assert message in str(error.value)
    assert "hunter2" not in str(error.value)
