"""A loopback fake of the Equinix Metal API, modelled on the upstream controllers' requests."""

import json
import re

from tests.harness.json_api import JsonApi

PROJECT = "3f2b8c1e-5d4a-4e6f-9a7b-0c1d2e3f4a5b"
TOKEN = "marker-of-the-metal-token"
_PAGE_SIZE = 2


class FakeMetalApi(JsonApi):
    def __init__(self):
        super().__init__()
        self.devices = {}
        self.addresses = {}  # by reservation ID
        self.assigned = {}  # the device ID, by address
        self.provisioning = {}  # the number of deletion requests to reject, by device ID

    def add_device(self, hostname, tags=()):
        self.devices[hostname] = {"id": hostname, "hostname": hostname, "tags": list(tags)}

    def remove_device(self, device):
        del self.devices[device]
        self.assigned = {address: d for address, d in self.assigned.items() if d != device}

    def handle_request(self, method, target, headers, body):
        if headers["X-Auth-Token"] != TOKEN:
            return 401, {"error": "Invalid authentication token"}
        routes = {
            r"GET /ips/([^/]+)": self._get_reservation,
            r"POST /devices/([^/]+)/ips": lambda device: self._assign_address(
                device, json.loads(body)
            ),
            rf"GET /projects/{PROJECT}/devices\?page=(\d+)": self._list_devices,
            r"DELETE /devices/([^/]+)": self._delete_device,
        }
        for pattern, handler in routes.items():
            if match := re.fullmatch(pattern, f"{method} {target}"):
                return handler(match[1])
        raise AssertionError(f"{method} {target} has no handler")

    def _get_reservation(self, reservation):
        address = self.addresses[reservation]
        assignments = [{"href": "/ips/assignment"}] if address in self.assigned else []
        return 200, {"address": address, "assignments": assignments}

    def _assign_address(self, device, request):
        address = request["address"].removesuffix("/32")
        assert device in self.devices and address not in self.assigned
        self.assigned[address] = device
        return 201, request

    def _list_devices(self, page):
        devices, end = [*self.devices.values()], int(page) * _PAGE_SIZE
        next_page = {"href": f"?page={int(page) + 1}"} if devices[end:] else None
        return 200, {"devices": devices[end - _PAGE_SIZE : end], "meta": {"next": next_page}}

    def _delete_device(self, device):
        if self.provisioning.get(device):
            self.provisioning[device] -= 1
            return 422, {"errors": ["still provisioning"]}
        self.remove_device(device)
        return 204, None
