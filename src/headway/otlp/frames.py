"""Split a collector's binary file. It puts a 4-byte length before each export, which may be compressed."""

from collections.abc import Iterator

from headway.runtimes.api import File

LARGEST_EXPORT = 64 << 20

_LENGTH = 4
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_FIRST_FIELD = b"\n"
_ALWAYS_NAMED = b"\n\x0cservice.name\x12"


def is_binary(head: bytes) -> bool:
    body = head[_LENGTH:]
    return _is_protobuf(head) or (_is_framed(head) and (body.startswith(_ZSTD_MAGIC) or _is_protobuf(body)))


def _is_protobuf(data: bytes) -> bool:
    return data.startswith(_FIRST_FIELD) and _ALWAYS_NAMED in data


def _is_framed(head: bytes) -> bool:
    return int.from_bytes(head[:_LENGTH]) <= LARGEST_EXPORT


class Frames:
    """A file that may still be growing, and may be truncated or replaced. One saved request is a single frame."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._inode, self._offset, self._count = -1, 0, 0

    def read(self) -> Iterator[tuple[int, bytes]]:
        status = self.file.path.stat()
        if status.st_ino != self._inode or status.st_size < self._offset:
            self._inode, self._offset, self._count = status.st_ino, 0, 0
        with self.file.path.open("rb") as stream:
            stream.seek(self._offset)
            while len(head := stream.read(_LENGTH)) == _LENGTH:
                if not _is_framed(head):
                    is_one_request, self._offset = not self._offset, status.st_size
                    if not is_one_request:
                        raise ValueError(f"it is damaged after export {self._count}")
                    yield 1, head + stream.read()
                    return
                frame = stream.read(int.from_bytes(head))
                if len(frame) < int.from_bytes(head):
                    return
                self._offset, self._count = stream.tell(), self._count + 1
                yield self._count, frame


def unpacked(frame: bytes) -> bytes:
    if not frame.startswith(_ZSTD_MAGIC):
        return frame
    import zstandard

    try:
        data = zstandard.ZstdDecompressor().stream_reader(frame).read(LARGEST_EXPORT + 1)
    except zstandard.ZstdError:
        raise ValueError("its compression is damaged") from None
    if len(data) > LARGEST_EXPORT:
        raise ValueError(f"an export is larger than {LARGEST_EXPORT >> 20} MiB")
    return data
