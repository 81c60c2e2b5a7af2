"""Tell, without decoding a body, whether decoding it would take too much memory or time.

Two bytes of JSON or protobuf can make an object of a hundred, so a limit on a body's size is not enough.
"""

import re

MAX_VALUES = 1_000_000
MAX_RECORDS = 50_000
MAX_CONTROL_BYTES = 2_000_000

_PIECE = 1 << 18
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"{[,\n'))
_NOT_CONTROL = bytes(range(32, 256))
_STRING = re.compile(rb'"[^"\n]*"')
_LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}


class TooLarge(ValueError):
    """Its argument is the limit that the body exceeds."""

    def __str__(self) -> str:
        return f"the body holds more than {self.args[0]}; send smaller batches"


def check_json_size(body: bytes) -> None:
    """Raise TooLarge for too many values, counted by the brackets, commas and line breaks outside strings."""
    if len(body) <= MAX_VALUES:
        return
    values = strings = lines = 0
    escape = quote = b""
    for start in range(0, len(body), _PIECE):
        piece = (escape + body[start : start + _PIECE]).replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        outside, found = _STRING.subn(b"", quote + piece.translate(None, _NOT_STRUCTURE))
        # A string cannot span lines, so a stray quote hides nothing beyond its own.
        whole_lines, line_break, last_line = outside.rpartition(b"\n")
        last_line, quote, _ = last_line.partition(b'"')
        breaks = whole_lines.count(b"\n")
        values += len(whole_lines) - breaks + len(last_line)
        lines += breaks + len(line_break)
        strings += found
        if max(values, strings // 2, lines // 2) > MAX_VALUES:
            raise TooLarge(f"{MAX_VALUES:,} JSON values")


def check_protobuf_size(body: bytes) -> None:
    """Raise TooLarge for too many records or small fields.

    Control bytes are counted: a message either has a length below 32, or is too long to grow much when decoded.
    """
    if len(body) <= 2 * MAX_RECORDS:
        return
    pieces = (body[start : start + _PIECE] for start in range(0, len(body), _PIECE))
    control_bytes = sum(len(piece.translate(None, _NOT_CONTROL)) for piece in pieces)
    if control_bytes > MAX_CONTROL_BYTES:
        raise TooLarge(f"{MAX_CONTROL_BYTES:,} small fields and line breaks")
    if control_bytes <= MAX_RECORDS:  # Each record's tag is a control byte.
        return
    # Every signal has its resources in field 1, their scopes in field 2, and those their records in field 2.
    parts, fields_left = [(0, len(body))], 5 * MAX_RECORDS
    for number in (1, 2, 2):
        inner = []
        for start, end in parts:
            while start < end:
                tag, content, start = _field(body, start)
                if tag == number << 3 | _LENGTH_DELIMITED:
                    inner.append((content, min(start, end)))
                if (fields_left := fields_left - 1) < 0 or len(inner) > MAX_RECORDS:
                    raise TooLarge(f"{MAX_RECORDS:,} records")
        parts = inner


def _field(body: bytes, at: int) -> tuple[int, int, int]:
    """Return a field's tag, and where its content begins and ends. Damage is left for the decoder to report."""
    tag, at = _varint(body, at)
    if (wire_type := tag & 7) == _LENGTH_DELIMITED:
        length, at = _varint(body, at)
        return tag, at, at + length
    return tag, at, _varint(body, at)[1] if wire_type == 0 else at + _FIXED_SIZES.get(wire_type, 0)


def _varint(body: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(body[at : at + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, at + place + 1
    return 0, len(body)
