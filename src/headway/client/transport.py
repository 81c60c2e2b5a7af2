"""A minimal HTTP client with a deadline. Importing `http.client` would take longer than the whole hook."""

import _socket
import time

_MAX_RESPONSE_BYTES = 1 << 16


def post(url: str, body: bytes, timeout_s: float, token: str | None = None) -> tuple[int, bytes] | None:
    """Return the response's status and the start of its body, or None if no HTTP response came in time."""
    try:
        response = _exchange(url, body, token, time.monotonic() + timeout_s)
        return int(response.partition(b" ")[2][:3]), response.partition(b"\r\n\r\n")[2]
    except (OSError, ValueError, OverflowError):
        return None


def _exchange(url: str, body: bytes, token: str | None, deadline: float) -> bytes:
    scheme, _, rest = url.rpartition("://")
    authority, _, path = rest.partition("/")
    secure = scheme.lower() == "https"
    host, colon, port = authority.rpartition(":")
    if not colon or authority.endswith("]"):
        host, port = authority, "443" if secure else "80"
    host = host.strip("[]")
    authorization = f"Authorization: Bearer {token}\r\n" if token else ""
    # With HTTP/1.0 the response is never chunked, and ends when the server closes the connection.
    head = (
        f"POST /{path} HTTP/1.0\r\nHost: {authority}\r\n{authorization}"
        f"Content-Type: application/x-ndjson\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    connection = _connect(host, int(port), deadline)
    try:
        if secure:
            connection = _start_tls(connection, host, deadline)
        connection.settimeout(_time_left(deadline))
        connection.sendall(head.encode() + body)
        response = b""
        while len(response) < _MAX_RESPONSE_BYTES:
            connection.settimeout(_time_left(deadline))
            if not (received := connection.recv(_MAX_RESPONSE_BYTES)):
                break
            response += received
        return response
    finally:
        connection.close()


def _time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def _connect(host: str, port: int, deadline: float) -> _socket.socket:
    # Given text rather than bytes, getaddrinfo would import the IDNA codec.
    for family, kind, protocol, _, address in _socket.getaddrinfo(host.encode(), port, 0, _socket.SOCK_STREAM):
        connection = _socket.socket(family, kind, protocol)
        try:
            connection.settimeout(_time_left(deadline))
            connection.connect(address)
            return connection
        except OSError:
            connection.close()
    raise ConnectionError


def _start_tls(connection: _socket.socket, host: str, deadline: float) -> _socket.socket:
    import socket
    import ssl

    with socket.socket(fileno=connection.detach()) as plain:
        plain.settimeout(_time_left(deadline))
        return ssl.create_default_context().wrap_socket(plain, server_hostname=host)
