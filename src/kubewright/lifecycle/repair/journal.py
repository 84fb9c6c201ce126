"""The record of an unfinished repair, in a ConfigMap, so that any client can resume it.

A repair deletes the Node object that justified it, and leaves changes in Pulumi's preview that
would otherwise look like an edit of the config.
"""

from pydantic import ValidationError

from kubewright.core import manifests
from kubewright.core.errors import OperationError
from kubewright.core.properties import PropertyModel
from kubewright.lifecycle.api import ApiClient

_NAME = "kubewright-repair"
_CONFIG_MAP = manifests.build_manifest("ConfigMap", _NAME, manifests.KUBE_SYSTEM_NAMESPACE)
_PATH = manifests.get_object_path(_CONFIG_MAP)
_KEY = "journal.json"


class Journal(PropertyModel):
    machine_ids: dict[str, str] = {}  # by node name, the resource ID of the failed machine
    expected_changes: frozenset[tuple[str, str]] = frozenset()  # each a URN and an input key


async def load_journal(client: ApiClient) -> Journal:
    config_map = await client.get(_PATH) or {}
    try:
        return Journal.model_validate_json(config_map.get("data", {}).get(_KEY, "{}"))
    except ValidationError as error:
        raise OperationError(
            f"The ConfigMap kube-system/{_NAME} cannot be parsed. Fix: run `pulumi up`, then"
            " delete it."
        ) from error


async def save_journal(client: ApiClient, journal: Journal) -> None:
    await client.create_if_missing(_CONFIG_MAP)
    await client.request("PATCH", _PATH, {"data": {_KEY: journal.model_dump_json()}})


async def delete_journal(client: ApiClient) -> None:
    await client.request_ignoring_status(404, "DELETE", _PATH)
