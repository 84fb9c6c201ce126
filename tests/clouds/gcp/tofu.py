"""Validates declared inputs with Google's Terraform provider, which Pulumi's provider wraps."""

import json
import os
import re
import subprocess

from pydantic.alias_generators import to_snake

from kubewright.core import tools
from kubewright.stacks.plan import SECRET, UNKNOWN
from tests import environment
from tests.harness.json_api import JsonApi

_PACKAGES = ("opentofu==1.11.5", "terraform-provider-google==7.33.0")
_SOURCE = "registry.terraform.io/hashicorp/google"
_TYPES = {
    "gcp:projects/iAMCustomRole:IAMCustomRole": "google_project_iam_custom_role",
    "gcp:projects/iAMMember:IAMMember": "google_project_iam_member",
    "gcp:serviceaccount/account:Account": "google_service_account",
    "gcp:serviceaccount/iAMMember:IAMMember": "google_service_account_iam_member",
}
_UNKNOWN_EXPRESSION = (
    "${terraform_data.unknown.id}"  # unknown in a plan, as the value is in a preview
)


class FakeProjectApi(JsonApi):
    """The provider requests a project's details while it plans, and retries a closed port."""

    def handle_request(self, method, target, headers, body):
        assert method == "GET", target
        return 200, {"name": target.partition("?")[0].rpartition("/")[2]}


def _convert_inputs(inputs, block):
    """Pulumi makes names camelCase and plural, and unwraps lists that hold at most one item."""
    attributes, blocks = block.get("attributes", {}), block.get("block_types", {})
    converted = {}
    for key, value in inputs.items():
        snake_case_key = to_snake(key).replace("ipv_6", "ipv6")
        candidate_names = (snake_case_key, snake_case_key[:-1], snake_case_key[:-3] + "y")
        name = next((s for s in candidate_names if s in attributes or s in blocks), snake_case_key)
        items = value if isinstance(value, list) else [value]
        if name in blocks:
            converted[name] = [_convert_inputs(item, blocks[name]["block"]) for item in items]
        else:
            is_collection = attributes.get(name, {"type": "unknown"})["type"][0] in ("list", "set")
            converted[name] = _escape_literal(items if is_collection else value)
    return converted


def _escape_literal(value):
    if isinstance(value, dict):
        return {key: _escape_literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_literal(item) for item in value]
    if value in (SECRET, UNKNOWN):
        return _UNKNOWN_EXPRESSION
    return value.replace("${", "$${") if isinstance(value, str) else value


class Tofu:
    """`url` replaces the endpoint of every Google API."""

    def __init__(self, directory, url):
        with environment.use_host_network():
            self._prefix = tools.install_prefix(*_PACKAGES)
        self._directory = directory
        mirror = json.dumps(str(self._prefix / "plugins"))
        (directory / "rc").write_text(
            f"provider_installation {{\n filesystem_mirror {{ path = {mirror} }}\n}}\n"
        )
        self._base = {"terraform": {"required_providers": {"google": {"source": _SOURCE}}}}
        (directory / "main.tf.json").write_text(json.dumps(self._base))
        self._run_command("init").check_returncode()
        schemas = json.loads(self._run_command("providers", "schema", "-json").stdout)
        self._schema = schemas["provider_schemas"][_SOURCE]
        settings = self._schema["provider"]["block"]["attributes"]
        self._google = {
            "access_token": "not-a-token",
            # Otherwise the provider looks up the token's owner at a URL that cannot be overridden.
            "universe_domain": "localhost",
            **{key: f"{url}/v1/" for key in settings if key.endswith("_custom_endpoint")},
        }

    def _run_command(self, *arguments):
        return subprocess.run(
            [self._prefix / "bin/tofu", *arguments, "-no-color"],
            cwd=self._directory,
            env={
                "PATH": os.environ["PATH"],
                "HOME": str(self._directory),
                "TF_CLI_CONFIG_FILE": "rc",
            },
            capture_output=True,
            text=True,
            timeout=300,
        )

    def convert_resources(self, plan, prefix):
        """A plan's Google resources, by Terraform's type and then by name."""
        resources = {}
        for resource in plan.resources:
            if resource.type.startswith("gcp:"):
                compute = f"google_compute_{to_snake(resource.type.rpartition(':')[2])}"
                kind = _TYPES.get(resource.type, compute)
                block = self._schema["resource_schemas"][kind]["block"]
                name = re.sub(r"\W", "_", f"{prefix}_{resource.name}")
                resources.setdefault(kind, {})[name] = _convert_inputs(resource.inputs, block)
        return resources

    def convert_provider(self, plan):
        """The provider inputs of `plan`, except for the credentials."""
        (declared,) = plan.of_type("pulumi:providers:gcp")
        settings = {k: v for k, v in declared.inputs.items() if v not in (SECRET, UNKNOWN)}
        return _convert_inputs(settings, self._schema["provider"]["block"])

    def run_check(self, command, resources, provider=None):
        """Run `validate` or `plan`. Return whether it passed, and its output."""
        assert command == "validate" or not provider, "a plan must use the loopback endpoints"
        document = self._base | {
            "provider": {"google": self._google | (provider or {})},
            "resource": {"terraform_data": {"unknown": {}}, **resources},
        }
        (self._directory / "main.tf.json").write_text(json.dumps(document, indent=1))
        result = self._run_command(command, *(["-input=false"] if command == "plan" else []))
        return result.returncode == 0, result.stdout + result.stderr
