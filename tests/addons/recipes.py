"""Reads the examples of docs/charts.md and docs/recipes.md."""

import re

from kubewright import parse_config
from kubewright.components.addons.helm import merge_values
from kubewright.stacks.pulumi_yaml import Document
from tests.configs import read_example_config
from tests.environment import ROOT


def read_sections(page):
    """The text under each heading of the first two levels, by its title."""
    _, *parts = re.split(r"(?m)^##? (.+)\n", (ROOT / f"docs/{page}.md").read_text())
    return dict(zip(parts[::2], parts[1::2], strict=True))


def find_blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def build_config(section):
    """The Hetzner example with the YAML block of `section`, read as Pulumi reads it."""
    (block,) = find_blocks(section, "yaml")
    document = Document(block.encode())
    assert not document.errors
    return parse_config(merge_values(read_example_config("hetzner"), document.data))


EXAMPLES = {
    title: text
    for page in ("charts", "recipes")
    for title, text in read_sections(page).items()
    if find_blocks(text, "yaml")
}
