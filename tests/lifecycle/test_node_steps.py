"""The names that the node scripts share with Python code and with the bundles of other releases."""

import asyncio
import dataclasses
import hashlib
import re
from unittest import mock

from kubewright.kubeadm import bundles
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.probe import probe_host
from kubewright.lifecycle.ssh import SshExecutor

# A new bundle runs these in the node's current bundle, which may be of any earlier release.
STEPS_OF_EVERY_RELEASE = {"backup", "renew", "resume_etcd", "apply_control_plane", "apply_worker"}
SOURCE = "\n".join(bundles.build_script_bundle().values())
DEFINED_STEPS = set(re.findall(r"^step_(\w+)\(\)", SOURCE, re.MULTILINE))


def test_only_steps_of_every_release_are_run_in_the_current_bundle():
    called_steps = set(re.findall(r"current/node\.sh \"?([^\s\"]+)", SOURCE))
    step_by_role = "apply_${ROLE/-/_}"
    assert called_steps == {"backup", "renew", "resume_etcd", step_by_role}


def test_this_release_defines_the_steps_that_later_releases_call():
    assert DEFINED_STEPS >= STEPS_OF_EVERY_RELEASE


def test_every_step_that_the_scripts_call_is_defined():
    pattern = r"^[^#\n]*?(?:\bstep_|bash node\.sh |apply_or_roll_back |record_error \w+ )([a-z_]+)"
    assert set(re.findall(pattern, SOURCE, re.MULTILINE)) <= DEFINED_STEPS


def test_the_keys_that_the_probe_prints_set_every_field_of_host_status():
    """A field with no matching key would silently keep its default."""
    output = {
        key.replace("${destination}", destination): "1"
        for key in re.findall(r'(?:echo|printf) "?([\w${}]+)=', SOURCE)
        for destination in ("local", "s3")
    }
    output["ca"] = hashlib.sha256(b"CA").hexdigest()
    executor = mock.create_autospec(SshExecutor, instance=True)
    executor.run_step.return_value = "\n".join(f"{key}={value}" for key, value in output.items())
    status = asyncio.run(probe_host(executor, SshHost(name="1", ssh_address=""), "CA"))
    unset_fields = {name for name, value in dataclasses.asdict(status).items() if not value}
    assert unset_fields == {"error", "belongs_to_other_cluster"}
