"""Detect a run that fills its context with the same files, is compacted, and reads them again.

One such cycle can be longer than the loop detector's memory, and its line ranges shift, so no two calls are equal.
This compares whole contexts instead: the calls from one compaction to the next.
"""

from msgspec import Struct

from headway.detection.fingerprint import IDENTITY, OUTLINE, samples_of
from headway.detection.loop_detector import Loop, share_known

REREAD_CONTEXTS = 3
_INPUTS_KEPT = 256 * 8  # Bytes.
_SAMPLES_KEPT = 2048
_OVERLAP = 0.4  # The share of a read's samples from which it covers text that was read before.
_NEW_READS_THAT_END_A_LOOP = 4


class RereadTracker(Struct, eq=False):
    """Follows a run from its first compaction. Its fields are immutable, so a shallow copy is independent."""

    loop: Loop | None = None
    _contexts: int = 0  # How many held little but rereading, since the run last moved on.
    _inputs: bytes = b""
    _earlier_samples: str = ""
    # These describe the current context.
    _samples: str = ""
    _reads: int = 0
    _rereads: int = 0
    _overlaps: int = 0
    _changes: int = 0

    def observe(self, reads: bool, input: bytes, output: bytes) -> None:
        """Count a successful call. A read is known by its input without numbers, and any other call by all of it."""
        key = input[OUTLINE] if reads else input[IDENTITY][-8:]
        if not (is_known := key in self._inputs):
            self._inputs = (self._inputs + key)[-_INPUTS_KEPT:]
        if reads:
            samples = samples_of(output)
            overlaps = share_known(samples, self._earlier_samples) >= _OVERLAP
            self._samples = (self._samples + samples)[-_SAMPLES_KEPT:]
            self._reads += 1
            self._rereads += is_known or overlaps
            self._overlaps += overlaps
        else:
            self._changes += not is_known
        new_reads = self._reads - self._rereads
        if self._changes > 1 or (self.loop and new_reads >= max(self._rereads, _NEW_READS_THAT_END_A_LOOP)):
            self._contexts, self.loop = 0, None

    def compacted(self) -> None:
        """Judge the context that ended. One with a single change, such as a note, counts neither way."""
        if not self._reads:
            return
        # Paging through one long file repeats the input, but not the text.
        if 4 * self._rereads < 3 * self._reads or 3 * self._overlaps < self._reads:
            self._contexts = 0
        elif not self._changes:
            self._contexts += 1
        sentence = f"It has read the same files again after each of {self._contexts} compactions, and changed nothing"
        self.loop = Loop("", sentence) if self._contexts >= REREAD_CONTEXTS else None
        self._earlier_samples = (self._earlier_samples + self._samples)[-_SAMPLES_KEPT:]
        self._samples, self._reads, self._rereads, self._overlaps, self._changes = "", 0, 0, 0, 0
