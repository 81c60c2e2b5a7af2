"""Reduce a tool call's content to something that can be compared but not read.

A fingerprint is a few dozen bytes:

    scheme (1) | key id (3) | digest (8) | outline (8) | traits (1) | sketch (2 a sample)

The digest answers "is it the same?", the outline "the same but for its numbers?", and the sketch "how much of it
was seen before?". Stored fingerprints cannot be made again, so any change to what this module or `normalize`
computes needs a new `SCHEME`.

The hook imports this module on every tool call: keep its imports light.
"""

import json
from codecs import utf_16_be_decode
from functools import lru_cache
from struct import pack

from xxhash import xxh3_128_digest, xxh32_intdigest

from headway.detection import normalize

try:
    from _blake2 import blake2b  # hashlib's own, without the milliseconds that hashlib spends loading OpenSSL
except ImportError:
    from hashlib import blake2b

SCHEME = 1

FAMILY = slice(0, 4)  # Two fingerprints are comparable only if these bytes agree.
IDENTITY = slice(0, 12)
OUTLINE = slice(12, 20)
TRAITS = 20
_SKETCH = slice(21, None)

_OPAQUE = 0  # The scheme of a sender's own hash.
_INPUT_SAMPLES = 16
_OUTPUT_SAMPLES = 24
_EDGE = 512  # Bytes at each end of a text that are fully normalized and sampled.
_LONGEST = 1 << 17  # Characters past which text is not parsed as JSON, and an output's middle is skipped.
_TEXT_PREFIX = f"hw{SCHEME}:"
_REDACTIONS = frozenset({"[redacted]", "<redacted>", "__redacted__", "**redacted**", "***redacted***", "redacted"})
_NUMERALS = b"0123456789. "

_dump_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False, check_circular=False, default=str).encode
_load_json = json.JSONDecoder().decode


class Fingerprinter:
    """Makes fingerprints under one key. Any two keys give the same answers to the same comparisons."""

    def __init__(self, key: bytes = b"") -> None:
        self.key, secret = key, blake2b(key).digest()
        key_id = blake2b(key=secret, person=b"key id", digest_size=3).digest()
        self._family = bytes([SCHEME]) + key_id
        self._opaque_family = bytes([_OPAQUE]) + key_id
        self._hasher = blake2b(key=secret, person=b"digest", digest_size=8)
        self._substitution = _substitution(secret)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Fingerprinter, (self.key,)

    def of_name(self, name: str) -> str:
        """Return a keyed hash that tells only whether two names, such as paths, are the same."""
        hasher = self._hasher.copy()
        hasher.update(b"name:" + name.encode(errors="surrogatepass"))
        return hasher.hexdigest()

    def of_input(self, value: object) -> bytes | None:
        """Return the fingerprint of text or of any JSON value, or None if the content is hidden.

        Nothing is masked: the id in an argument is what tells one item of a batch from the next.
        """
        text = _canonical_text(value)
        if text is None:
            return None
        data = text.encode(errors="surrogatepass")
        edges, middle = _split(data)
        exact = xxh3_128_digest(data) if middle else data
        return self._assemble(exact, normalize.spaced(edges), normalize.input_traits(edges), _INPUT_SAMPLES)

    def of_output(self, value: object) -> bytes | None:
        """Return a fingerprint as `of_input` does, but with timings, timestamps and ids masked."""
        text = _canonical_text(value)
        if text is None:
            return None
        if len(text) > _LONGEST:
            text = text[: _LONGEST // 2] + text[-_LONGEST // 2 :]
        data = text.encode(errors="surrogatepass")
        edges, middle = _split(data)
        words = normalize.masked(edges)
        exact = words + xxh3_128_digest(normalize.roughly_masked(middle)) if middle else words
        return self._assemble(exact, words, normalize.output_traits(data), _OUTPUT_SAMPLES)

    def from_text(self, text: str) -> bytes | None:
        """Parse an `input_hash` or `output_hash`: one made by `to_text`, or a sender's own hash."""
        if is_redacted(text) or not text:
            return None
        if fingerprint := _parse(text):
            return fingerprint
        digest = self._digest(text.encode(errors="surrogatepass"))
        return self._opaque_family + digest + digest + b"\0"

    def _assemble(self, exact: bytes, words: bytes, traits: int, samples: int) -> bytes:
        outline = self._digest(words.translate(None, _NUMERALS))
        return self._family + self._digest(exact) + outline + traits.to_bytes() + self._sketch(words, samples)

    def _digest(self, data: bytes) -> bytes:
        hasher = self._hasher.copy()
        hasher.update(data)
        return hasher.digest()

    def _sketch(self, text: bytes, samples: int) -> bytes:
        """Return a MinHash sketch: 15 bits each of the smallest hashes of the text's word pairs.

        The key only disguises the samples. If it chose them, verdicts would vary with the key.
        """
        words = text.split()
        pairs = map(b" ".join, zip(words, words[1:])) if len(words) > 1 else words  # noqa: B905, RUF007 (faster)
        smallest = _smallest(list(map(xxh32_intdigest, pairs)), samples)
        return pack(f">{len(smallest)}H", *[pair & 0x7FFF for pair in smallest]).translate(self._substitution)


def _smallest(hashes: list[int], count: int) -> list[int]:
    """Return the smallest distinct hashes. They are uniform, so filtering by a bound avoids most of the sorting."""
    if len(hashes) > 3 * count:
        bound = (2 * count << 32) // len(hashes)
        if len(low := {each for each in hashes if each < bound}) >= count:
            return sorted(low)[:count]
    return sorted(set(hashes))[:count]


def to_text(fingerprint: bytes) -> str:
    return _TEXT_PREFIX + fingerprint.hex()


def samples_of(fingerprint: bytes) -> str:
    """Return the sketch with one character a sample, so that `in` searches many sketches at the speed of C."""
    return utf_16_be_decode(fingerprint[_SKETCH], "strict", True)[0]


def _parse(text: str) -> bytes | None:
    if not text.startswith(_TEXT_PREFIX):
        return None
    try:
        fingerprint = bytes.fromhex(text.removeprefix(_TEXT_PREFIX))
    except ValueError:
        return None
    sketch = fingerprint[_SKETCH]
    fits = len(fingerprint) > TRAITS and len(sketch) % 2 == 0 and len(sketch) <= 2 * _OUTPUT_SAMPLES
    return fingerprint if fits and fingerprint[0] in (SCHEME, _OPAQUE) and sketch[::2].isascii() else None


@lru_cache(maxsize=4)
def _substitution(secret: bytes) -> bytes:
    """Return a keyed permutation of the byte values. It keeps the top bit, so a 15-bit sample stays 15 bits."""
    ranks = b"".join(blake2b(bytes([block]), key=secret, person=b"sketch").digest() for block in range(16))
    return bytes(sorted(range(256), key=lambda byte: (byte >> 7, ranks[4 * byte : 4 * byte + 4])))


def is_redacted(text: str) -> bool:
    return len(text) < 20 and text.strip().lower() in _REDACTIONS


def _canonical_text(value: object) -> str | None:
    """Return a value's canonical text, the same whether its source sent it as JSON or as a string of JSON."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')) and len(value) <= _LONGEST:
        try:  # noqa: SIM105 (contextlib is a slow import)
            value = _load_json(value)
        except (ValueError, RecursionError):
            pass
    if isinstance(value, str):
        return None if is_redacted(value) else value
    if value is None:
        return None
    try:
        return _dump_json(value)
    except (TypeError, ValueError, RecursionError):
        # It cannot be encoded (mixed keys, a cycle). Treat it as hidden rather than raise inside an agent.
        return None


def _split(data: bytes) -> tuple[bytes, bytes]:
    """Return a text's two ends, joined, and its middle. Cuts fall on line ends, so a longer timing moves neither."""
    if len(data) <= 2 * _EDGE:
        return data, b""
    head, tail = _EDGE, len(data) - _EDGE
    for boundary in (b"\n", b"\\n", b" "):
        before, after = data.rfind(boundary, _EDGE // 2, head), data.find(boundary, tail, tail + _EDGE // 2)
        if before >= 0 and after >= 0:
            head, tail = before, after
            break
    return data[:head] + b" " + data[tail:], data[head:tail]


def text_of_blocks(content: object) -> str:
    """Join a result's content blocks into text. Hooks and log readers share this, so their fingerprints agree."""
    if isinstance(content, list):
        return "\n".join(map(text_of_blocks, content))
    if isinstance(content, dict) and isinstance(text := content.get("text"), str):
        return text
    return "" if content is None else str(content)
