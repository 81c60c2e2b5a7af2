"""Normalize a tool call's text for fingerprinting: mask the words that are noise, and classify the call by traits.

All of it is part of the fingerprint scheme. The patterns compile on first use, because the hook imports this module.
"""

import re
from collections.abc import Callable
from functools import cache

# Traits of an input.
SLEEP = 1  # It only sleeps.
PACED = 2  # It sleeps or waits, then does something.
# Traits of an output.
FAILURE = 4  # It reads as an error, whatever the call's status said.
THROTTLED = 8  # It reads as a rate limit.
BLANK = 16  # It has no words.

_BREAKS = b"\t\n\r\v\f\"'`()[]{}<>,;=_|\\"
_SPACED = bytes.maketrans(_BREAKS + bytes(range(65, 91)), b" " * len(_BREAKS) + bytes(range(97, 123)))
_IDLE_LENGTH = 128
_STATUS_BYTES = 256  # A tool says how a call went in its first or last few words.


def _lazy(pattern: bytes) -> Callable[[], re.Pattern[bytes]]:
    return cache(lambda: re.compile(pattern, re.VERBOSE))


# The leading space lets the search jump from word to word, and the look at one byte lets it skip indentation.
_noise = _lazy(rb"""[ ](?=[a-z\d:/])(?:
    (?=[a-z:]{0,12}+\d) :? (?:
        [\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}                        # UUID
      | (?=\d*+[a-z])(?:[\da-f]{7,}+ | (?=(?:[a-z]*+\d){3})\w{16,}+)    # hex or random id
      | 0x[\da-f]{6,}+                                                  # address
      | (?:\d{4}-\d\d-\d\d[t ])? \d\d?:\d\d:\d\d (?:[. ]\d{3,9})? (?:z|[+-]\d\d:?\d\d)?
      | 1[6-9]\d{8}(?:\d{3}){0,3}(?:\.\d++)?                            # Unix time
      | (?:\d++[hm])*+ \d++(?:\.\d++)? [ ]? (?:[mun]?s|secs?|(?:milli)?seconds?|min(?:ute)?s?)
    )\b
  | (?:duration|elapsed|took|latency|uptime|time|pid|(?:request|trace|chunk)[ -]?id)
    (?:[ ]?(?:ms|s|seconds))? [ :]++ (?:[\d.]++\b|[\da-f]{6,}+)
  | /tmp/tmp\w++
)""")
_clock = _lazy(rb":\d\d:\d\d[.\d]*+")
_fraction = _lazy(rb"\.\d++[ ]?m?s\b")
_sleep = _lazy(rb"""
    (?:^|":[ ]"|-l?c",[ ]") \s* (?:cd[ ][^\s;&]+[ ]?(?:&&|;)[ ]?)?
    sleep[ ][\d.]+[smh]? [ ]* (?: ("|\s*$) | &&|;|\n|\\n )
""")
# Arguments that send nothing and name a time to wait, as when an agent watches a terminal or a screen.
_idle = _lazy(rb"""
    (?=.*"(?:duration|seconds|delay|wait|yield)\w*":[ ][1-9])
    \{ (?: "\w++":[ ](?:""|"wait"|[\w.]++) (?:,[ ])? )++ \}
""")
_failure = _lazy(rb"""
    (?: error(?=[ :"]) | exception(?=[ :"]) | fail(?:ed|ure|s|ing)?\b(?![./-]\w) )
    (?! "?[:=]?[ ]?(?:0\b|null|\(?none|false|""|\[\]|\{\}) )
""")
# A negation, or one count among several in a status line.
_no_failure = _lazy(rb"""
    \b(?:0|no|without)[ ](?:tests?[ ])?(?:error|exception|fail) | [,(|][ ]?\d++[ ]failed | failed(?:":[ ]?|=)\d
""")
_refusal = _lazy(rb"""
    fatal: | traceback[ ]\( | denied | refused | not[ ]found | no[ ]such | timed[ ]out
  | cannot[ ] | could[ ]not | unable[ ]to | invalid[ ]
""")
_throttled = _lazy(rb"""
    too[ ]many[ ]requests | rate[ _-]?limit(?:ed\b|[ _]?(?:error|exceeded|reached|hit))
  | (?:http|status|code|error)\W{1,4}429\b | retry[ -]after\W{1,4}\d | overloaded | throttl(?:ed|ingexception)
  | (?:exceeded|hit|reached)[ ](?:\w++[ ]){1,2}rate[ ]limit | quota[ ]exceeded | resource_exhausted
  | [(>"]slowdown[)<"]
""")
# Searching is slow, and most outputs have none of the words that a match needs.
_REFUSAL_CUES = frozenset(b"fatal traceback denied refused found such timed cannot could unable invalid".split())
_THROTTLE_CUES = frozenset(
    b"429 many rate ratelimit ratelimited ratelimiterror retry overloaded throttled throttlingexception"
    b" quota exhausted slowdown".split()
)
_CUES = _REFUSAL_CUES | _THROTTLE_CUES
_ALPHANUMERIC = bytes(byte if bytes([byte]).isalnum() or byte > 127 else 32 for byte in range(256))


def spaced(text: bytes) -> bytes:
    """Return the text in lower case, with a space before every word."""
    return b" " + text.replace(b"\\n", b" ").translate(_SPACED)


def masked(text: bytes) -> bytes:
    """Return `spaced` text without timings, timestamps and ids. Counts and percentages stay."""
    words = spaced(text)
    rest = _noise().sub(b" ", words)
    # If the text holds nothing but ids, they are its content.
    return words if rest.isspace() else rest


def roughly_masked(text: bytes) -> bytes:
    """Remove only the fastest-changing digits of timestamps and timings, which is cheap enough for long text."""
    return _fraction().sub(b"", _clock().sub(b"", text))


def input_traits(text: bytes) -> int:
    if text.find(b"sleep ") >= 0 and (found := _sleep().search(text)):
        return PACED if found[1] is None else SLEEP
    return PACED if len(text) < _IDLE_LENGTH and text.startswith(b"{") and _idle().fullmatch(text) else 0


def output_traits(text: bytes) -> int:
    ends = (text if len(text) <= 2 * _STATUS_BYTES else text[:_STATUS_BYTES] + b" " + text[-_STATUS_BYTES:]).lower()
    words = ends.replace(b"\\n", b" ").translate(_ALPHANUMERIC).split()
    if not words:
        return BLANK
    if cues := _CUES.intersection(words):
        if not cues.isdisjoint(_THROTTLE_CUES) and _throttled().search(ends):
            return THROTTLED | FAILURE
        if not cues.isdisjoint(_REFUSAL_CUES) and _refusal().search(ends):
            return FAILURE
    if ends.find(b"error") < 0 and ends.find(b"fail") < 0 and ends.find(b"exception") < 0:
        return 0
    return FAILURE if _failure().search(_no_failure().sub(b"", ends)) else 0
