"""Delays the packets that this network namespace sends to the machines' SSH and API ports.

Not every kernel has netem, so routing rules send the packets to a TUN device, from which a thread
forwards them later. TCP stays end to end, so handshakes and slow start are delayed too.
"""

import collections
import contextlib
import fcntl
import os
import select
import socket
import struct
import threading
import time

from kubewright.config.clouds.local import NETWORK_POOL_CIDR
from kubewright.config.kubernetes import API_PORT
from kubewright.local_runtime.network import run_ip_commands

_DEVICE = "delay0"
_ROUTE_TABLE = _FORWARDED_MARK = 214
_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
_MAX_PACKET_BYTES = 2**16


def _forward_packets(device, output, delay_seconds, stop_event):
    queue = collections.deque()
    while not stop_event.is_set():
        timeout_seconds = max(queue[0][0] - time.monotonic(), 0) if queue else 0.1
        if select.select([device], [], [], timeout_seconds)[0]:
            packet = os.read(device, _MAX_PACKET_BYTES)
            if packet[0] >> 4 == 4:  # a new device also sends IPv6 router solicitations
                queue.append((time.monotonic() + delay_seconds, packet))
        while queue and queue[0][0] <= time.monotonic():
            _, packet = queue.popleft()
            with contextlib.suppress(OSError):  # the destination's network has been deleted
                output.sendto(packet, (socket.inet_ntoa(packet[16:20]), 0))


@contextlib.contextmanager
def delay_packets(delay_seconds):
    """Adds `delay_seconds` to each round trip. Call it in a private network namespace."""
    rules = [
        f"to {NETWORK_POOL_CIDR} fwmark 0/{_FORWARDED_MARK} ipproto tcp dport {port}"
        f" table {_ROUTE_TABLE}"
        for port in (22, API_PORT)
    ]
    with contextlib.ExitStack() as exit_stack:
        device = os.open("/dev/net/tun", os.O_RDWR)
        exit_stack.callback(os.close, device)
        fcntl.ioctl(
            device, _TUNSETIFF, struct.pack("16sH22x", _DEVICE.encode(), _IFF_TUN | _IFF_NO_PI)
        )
        output = exit_stack.enter_context(
            socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
        )
        output.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, _FORWARDED_MARK)
        run_ip_commands(
            f"link set {_DEVICE} txqueuelen 10000 up",
            f"route add default dev {_DEVICE} table {_ROUTE_TABLE}",
            *(f"rule add {rule}" for rule in rules),
        )
        exit_stack.callback(run_ip_commands, *(f"rule delete {rule}" for rule in rules))
        stop_event = threading.Event()
        thread = threading.Thread(
            target=_forward_packets, args=(device, output, delay_seconds, stop_event)
        )
        thread.start()
        exit_stack.callback(thread.join)
        exit_stack.callback(stop_event.set)
        yield
