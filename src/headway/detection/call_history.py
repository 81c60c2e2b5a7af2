"""A bounded memory of one run's latest calls, and what it recognises in the next one."""

from msgspec import Struct
from xxhash import xxh3_64_digest

from headway.detection.fingerprint import FAMILY, IDENTITY, OUTLINE, samples_of

CALLS_KEPT = 48
_INPUT_SAMPLES_KEPT = 256
_OUTPUT_SAMPLES_KEPT = 512
_RECORD = 5 * 8


class Match(Struct, gc=False):
    """How many calls ago each likeness was last seen: 1 for the call before, 0 for never."""

    call: int  # The same tool and input.
    call_and_output: int
    call_and_outline: int
    output: int
    outline: int
    # The shares of this call's samples that recent calls also had.
    known_input: float
    known_output: float


class CallHistory(Struct, gc=False):
    """Flat bytes and text: far smaller than sets, searched in C, and immutable, so a shallow copy is enough."""

    records: bytes = b""
    family: bytes = b""
    input_samples: str = ""
    output_samples: str = ""

    def add(self, tool: str, input: bytes | None, output: bytes) -> Match:
        """Compare a call with the earlier ones, then remember it."""
        call = xxh3_64_digest(tool.encode(errors="surrogatepass") + (input[IDENTITY] if input else b""))
        # Hashed again, or an opaque output's digest and outline, which are equal, would be found in each other's place.
        result, outline = xxh3_64_digest(output[IDENTITY]), output[OUTLINE]
        keys = (call, xxh3_64_digest(call + result), xxh3_64_digest(call + outline), result, outline)
        records = self.records
        last = len(records) // _RECORD
        ages = [0 if (at := records.rfind(key)) < 0 else last - at // _RECORD for key in keys]
        self.records = records[-_RECORD * (CALLS_KEPT - 1) :] + b"".join(keys)
        match = Match(ages[0], ages[1], ages[2], ages[3], ages[4], 1.0, 1.0)
        if not match.call:
            samples = self._comparable_samples(input) if input else ""
            match.known_input = _share_known(samples, self.input_samples)
            self.input_samples = (self.input_samples + samples)[-_INPUT_SAMPLES_KEPT:]
        if not match.output:
            samples = self._comparable_samples(output)
            match.known_output = _share_known(samples, self.output_samples)
            self.output_samples = (self.output_samples + samples)[-_OUTPUT_SAMPLES_KEPT:]
        return match

    def _comparable_samples(self, fingerprint: bytes) -> str:
        samples = samples_of(fingerprint)
        if samples and fingerprint[FAMILY] != self.family:
            self.family, self.input_samples, self.output_samples = fingerprint[FAMILY], "", ""
        return samples


def _share_known(samples: str, known: str) -> float:
    return len([sample for sample in samples if sample in known]) / len(samples) if samples else 0.0
