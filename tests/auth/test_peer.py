"""Whose a connection is, as the real kernel tells it."""

import os
import socket
from contextlib import closing

import pytest

from headway.auth import peer
from tests.live import OTHER_UID, socket_of


@pytest.fixture(params=["127.0.0.1", "::1"])
def listener(request):
    try:
        opened = socket.create_server(
            (request.param, 0), family=socket.AF_INET6 if ":" in request.param else socket.AF_INET
        )
    except OSError:
        pytest.skip("this host has no IPv6")
    with opened:
        yield opened


def account_of(client, listener, address=None, *, closes=False):
    with client:
        client.connect(address or listener.getsockname())
        with closing(listener.accept()[0]) as accepted:
            if closes:
                client.close()
            return peer.account_of(accepted.getpeername()[:2], accepted.getsockname()[:2])


@pytest.mark.parametrize("has_sock_diag", [True, False])
def test_this_account_is_known_and_another_is_not_taken_for_it(listener, monkeypatch, has_sock_diag):
    if not has_sock_diag:
        monkeypatch.setattr(peer, "_has_sock_diag", bool)
        monkeypatch.setattr(peer.psutil, "pids", lambda: [os.getpid()])
    assert account_of(socket.socket(listener.family), listener) == os.geteuid()
    if listener.family == socket.AF_INET:
        mapped = ("::ffff:127.0.0.1", listener.getsockname()[1])
        assert account_of(socket.socket(socket.AF_INET6), listener, mapped) == os.geteuid()
    other = socket_of(OTHER_UID, listener.family)
    if not has_sock_diag:
        monkeypatch.setattr(peer.os, "geteuid", lambda: OTHER_UID + 1)
    assert account_of(other, listener) == (OTHER_UID if has_sock_diag else None)


def test_a_client_that_has_hung_up_is_not_taken_for_root(listener):
    with pytest.raises(peer.Disconnected):
        account_of(socket_of(OTHER_UID, listener.family), listener, closes=True)


def test_a_listener_on_the_port_of_a_client_that_is_gone_is_not_taken_for_it(listener):
    address = listener.getsockname()[:2]
    with pytest.raises(peer.Disconnected):
        peer.account_of(address, (address[0], 4318))
