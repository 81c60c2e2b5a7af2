"""Find the account at the other end of a TCP connection on this host.

Linux is asked through sock_diag(7), which takes microseconds where reading /proc/net/tcp takes milliseconds. Other
systems show a process only the connections of its own account.
"""

import os
import socket
import struct
import sys
from contextlib import suppress
from functools import cache
from ipaddress import ip_address

import psutil

Address = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ANY = 0xFFFFFFFF
_TCP_LISTEN = 10
_HEADER = struct.Struct("=IHH8x")
_REQUEST = struct.Struct("=BB2xI36s4xII")
_REPLY = struct.Struct("=xB62xII")


class Disconnected(Exception):
    """The client has closed its end, so nothing says whose it was."""


def account_of(client: Address, server: Address) -> int | None:
    """Return the user id of the connection's client, or None if it cannot be told. This may block."""
    if not _has_sock_diag():
        return os.geteuid() if _is_own_connection(client, server) else None
    state, uid, inode = _look_up(client, server) or (0, 0, 0)
    # The kernel gives a closed socket to root, and answers with a listener where it finds no connection.
    if not inode or state == _TCP_LISTEN:
        raise Disconnected
    return uid


@cache
def _has_sock_diag() -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", 0)) as listener:
        return _look_up(listener.getsockname(), ("127.0.0.1", 1)) is not None
    return False


def _look_up(local: Address, remote: Address) -> tuple[int, int, int] | None:
    """Return a socket's state, user id and inode."""
    if sys.platform != "linux":
        return None
    source, destination = ip_address(local[0]), ip_address(remote[0])
    ends = struct.pack("!HH16s16s", local[1], remote[1], source.packed, destination.packed)
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ANY, ends, _ANY, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + request)
        reply = kernel.recv(4096)
    return _REPLY.unpack_from(reply, _HEADER.size) if _HEADER.unpack_from(reply)[1] == _SOCK_DIAG_BY_FAMILY else None


def _is_own_connection(client: Address, server: Address) -> bool:
    for pid in reversed(psutil.pids()):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            connections = process.net_connections("tcp") if process.uids().effective == os.geteuid() else ()
            if any(_is_at(each.laddr, client) and _is_at(each.raddr, server) for each in connections):
                return True
    return False


def _is_at(end: Address | tuple[()], address: Address) -> bool:
    # An IPv6 socket shows an IPv4 address with a prefix.
    return len(end) == 2 and end[1] == address[1] and end[0] in (address[0], f"::ffff:{address[0]}", f"::{address[0]}")
