"""Stack files in various encodings and styles are parsed as Pulumi parses them."""

import json
import re

import pytest

from kubewright import ConfigError, load_config
from kubewright.stacks.pulumi_yaml import Document
from kubewright.stacks.stack_file import MAX_CLUSTER_BYTES, StackFile
from tests.environment import ROOT
from tests.harness.stack import Stack

EXAMPLES = sorted(ROOT.glob("Pulumi.*.yaml"))
CLUSTER = """\
config:
  kubewright:cluster:
    name: t
    kubernetes:
      version: 1.34.3
    pools:
      web:
        count: 2
"""
FORMAT_VARIANTS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "document markers": lambda text: f"---\n{text}---\n".encode(),
    "quoted numbers": lambda text: re.sub(r"(?m): ([\d.]+)$", r': "\1"', text).encode(),
    "trailing whitespace": lambda text: re.sub(r"(?m)$", " \t", text.strip()).encode(),
    "spaces in quotes": lambda text: re.sub(r"(name|kind): (\S+)", r'\1: " \2 "', text).encode(),
    "upper case": lambda text: re.sub(
        r"(?<=kind: )\S+|(?<=cni: )\S+", lambda match: match[0].upper(), text
    ).encode(),
    "empty values": lambda text: f"{text}    protect:\n    backup:\n".encode(),
    "non-ascii comment": lambda text: f"# Größe — 集群\n{text}".encode(),
    "anchors": lambda text: (
        "x-version: &version {version: "
        + re.search(r" version: (\S+)", text)[1]
        + "}\n"
        + re.sub(r" version: \S+", " <<: *version", text, count=1)
    ).encode(),
}


@pytest.fixture
def write_stack_file(tmp_path):
    def write_file(content):
        file = tmp_path / "Pulumi.t.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return write_file


def get_config_error(file):
    with pytest.raises(ConfigError) as raised:
        load_config(file)
    return str(raised.value)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: file.stem)
@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_an_example_in_another_format_gives_the_same_config(example, variant, write_stack_file):
    assert load_config(
        write_stack_file(FORMAT_VARIANTS[variant](example.read_text()))
    ) == load_config(example)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "config: is required"),
        ("- a\n", "config: is required"),
        ("name: t\n", "start the file with `config:`"),
        (CLUSTER.replace("config", "Config"), "in place of Config"),
        (CLUSTER.replace(":cluster", ":clustr"), "in place of kubewright:clustr"),
        (CLUSTER + "        count: 3\n", "pools.web.count: is a duplicate key, on lines 8 and 9"),
        ("a: 1\na: 2\n" + CLUSTER, "a: is a duplicate key"),
        (CLUSTER.replace("1.34.3", "1.30"), "kubernetes.version: YAML read this as the number"),
        (CLUSTER.replace("count: 2", "count: 010"), "pools.web.count: Pulumi drops the leading"),
        (CLUSTER + "        labels: {a: 1.0}\n", "pools.web.labels.a: YAML read this as the num"),
        (CLUSTER + "        labels: {a: 12e3}\n", "put it in quotes"),
        (CLUSTER + "        labels: {a: 0x1F}\n", "put it in quotes"),
        (CLUSTER + "        labels: {a: 2026-01-02}\n", "as a date"),
        (CLUSTER + "        labels: {1.10: a}\n", "labels.1.10: Pulumi would reformat"),
        (CLUSTER + "        labels: {1.0: a}\n", "labels.1.0: Pulumi would reformat"),
        (CLUSTER + "        labels: {a: {secure: v1:x}}\n", "labels.a: contains a secret"),
        (CLUSTER + "        labels: {a: !b}\n", "line 9"),
        (CLUSTER + "        image: !ref x\n", "parses as a tag"),
        (CLUSTER + "        image: {{ x }}\n", "where a key of"),
        (CLUSTER + "        image: *x\n", "line 9: *x refers to no complete anchor"),
        (CLUSTER + "        <<: x\n", "`<<` requires a mapping"),
        (CLUSTER + "\t\tcount: 2\n", "line 9: is not valid YAML"),
        (CLUSTER.replace("name: t", "name: “t”"), "name: becomes part of host names"),
        (CLUSTER + "---\n" + CLUSTER, "line 10: starts a second YAML document"),
        (f"# Größe\n{CLUSTER}".encode("latin-1"), "save as UTF-8"),
        (bytes(range(256)), "is not text"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_cause(content, expected, write_stack_file):
    assert expected in get_config_error(write_stack_file(content))


def test_only_a_duplicate_key_is_an_error_outside_the_cluster(write_stack_file):
    assert load_config(write_stack_file("a: 010\nb: !tag x\n" + CLUSTER)).name == "t"


def test_yaml_and_config_errors_are_reported_together(write_stack_file):
    message = get_config_error(
        write_stack_file(CLUSTER + "        count: 3\n    protekt: true\n    name: t\n")
    )
    assert [line.split(":")[0] for line in message.splitlines()] == [
        "pools.web.count",
        "name",
        "protekt",
    ]


def build_alias_bomb(item, levels):
    lists = [f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(levels)]
    return f"a0: &a0 {item}\n{''.join(lists)}{CLUSTER}        zones: *a{levels}\n"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param(CLUSTER + "#" * 2**20, "over the limit of 1 MiB", id="oversized"),
        pytest.param("a: " + "[" * 500_000, "nest", id="brackets"),
        pytest.param("- " * 500_000, "more than 32 levels deep", id="dashes"),
        pytest.param("a: " + "{<<: " * 100_000, "more than 32 levels deep", id="merges"),
        pytest.param("a: [" + "1," * 400_000 + "]", "limit of 50000", id="flat"),
        pytest.param(build_alias_bomb("x", 20), "limit of 50000", id="many aliases"),
        pytest.param(build_alias_bomb("x" * 900_000, 4), "or 2 MB", id="long aliases"),
        pytest.param(build_alias_bomb("x" * 20_000, 1), "over 120 KiB", id="over Pulumi's limit"),
        pytest.param("a: &a [*a]\n", "refers to no complete anchor", id="cycle"),
        pytest.param(CLUSTER.replace("2", "9" * 100_000), "pools.web.count", id="long number"),
    ],
)
def test_a_file_over_the_limits_is_rejected(content, expected, write_stack_file):
    assert expected in get_config_error(write_stack_file(content))


@pytest.mark.parametrize("name", ["missing.yaml", "."])
def test_a_file_that_cannot_be_read(name, tmp_path):
    assert "cannot be read" in get_config_error(tmp_path / name)


def test_a_cluster_set_as_json_text_is_read_too(write_stack_file):
    text = json.dumps(StackFile(write_stack_file(CLUSTER)).cluster)
    assert (
        load_config(write_stack_file(f"config:\n  kubewright:cluster: '{text}'\n"))
        .pools["web"]
        .count
        == 2
    )


@pytest.fixture(scope="module")
def pulumi_runner(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("project"), None)
    header = stack.file.read_text()

    def run_pulumi(text, *arguments, encoding="utf-8"):
        stack.file.write_bytes((header + text).encode(encoding))
        return stack.file, stack._run(*arguments, check=False)

    return run_pulumi


EDGE_CASES = """\
x-base: &base {p: 1, q: 2}
config:
  kubewright:cluster:
    words: [no, on, Yes, y, True, TRUE, tRue, false, ~, null, NULL, nULL, "", =, é, "010", <<]
    numbers: [0, -0, +5, 1_000, _1, 0o10, 0x1F, 0b11, 1e3, 1.30, 1.0, .5, 1., 1e400, 1:30, 1.2.3]
    big: [9007199254740993, 100000000000000000000]
    not dates: [2024-13-01, 2024-01, "2024-01-02", !!str 2024-01-02]
    keys: {1: a, true: b, no: c, 1.5: d, "010": e}
    merged: [{q: 3, <<: *base}, {<<: [*base, {p: 5, z: 1}], q: 7}, *base]
    again: [&base 1, *base]
    empty:
    tabs:\t2\t# here
    block: |
      two
      lines
"""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_values_are_those_that_the_pulumi_cli_reads(pulumi_runner, encoding):
    file, result = pulumi_runner(
        EDGE_CASES, "config", "get", "kubewright:cluster", encoding=encoding
    )
    assert Document(file.read_bytes()).errors == []
    assert StackFile(file).cluster == json.loads(result.stdout)


def test_pulumi_up_rejects_values_that_its_parser_would_silently_change(pulumi_runner):
    labels = "        labels: {a: 010, b: 1.0, c: 2026-01-02, 1.10: d, e: no}\n    protekt: true\n"
    _, result = pulumi_runner(CLUSTER + labels, "up", "--yes")
    assert result.returncode
    assert set(re.findall(r"pools\.web\.labels\.(\S+):", result.stdout)) == {"a", "b", "c", "1.10"}
    assert "protekt: unknown key. Fix: write protect." in result.stdout
    assert "Traceback" not in result.stdout + result.stderr


def test_config_from_another_file_is_validated_without_the_stack_file(pulumi_runner, tmp_path):
    other_file = tmp_path / "other.yaml"
    other_file.write_text(CLUSTER + "    protekt: true\n")
    _, result = pulumi_runner(CLUSTER.replace("2", "010"), "preview", "--config-file", other_file)
    assert "protekt: unknown key" in result.stdout
    assert "leading zero" not in result.stdout


def test_pulumi_rejects_a_secret_inside_the_cluster(tmp_path):
    stack = Stack(tmp_path, None)
    stack.file.write_text(stack.file.read_text() + CLUSTER)
    path = "kubewright:cluster.kubernetes.apiServerArgs.v"
    stack._run("config", "set", "--secret", "--path", path, stdin="secret-value")
    assert "contains a secret" in stack._run("preview", check=False).stdout
    assert "secret-value" not in stack.transcript


def test_the_largest_accepted_cluster_reaches_the_program(pulumi_runner):
    text = CLUSTER + "        image: " + "x" * (MAX_CLUSTER_BYTES - 150) + "\n"
    file, result = pulumi_runner(text, "preview")
    # The local cloud does not support `image`, so only the program can report this error.
    expected = get_config_error(file)
    assert expected.startswith("pools.web.image: ")
    assert expected in result.stdout
