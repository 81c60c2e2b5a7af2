import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headway.detection.fingerprint import FAMILY, IDENTITY, OUTLINE, TRAITS, Fingerprinter, samples_of, to_text
from headway.detection.normalize import BLANK, FAILURE, PACED, SLEEP, THROTTLED

prints = Fingerprinter(b"one key")
LISTING = "".join(f"row {n} of the table holds value {n * n}\n" for n in range(200))
texts = st.text(st.characters(exclude_categories=()))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("1 failed in {}", "0.04s", "12.31s"),
        ("done ({})", "12 ms", "340 ms"),
        ("real {}", "0m1.204s", "1m12.001s"),
        ("[{}] pending", "2026-01-01T09:59:59.120Z", "2026-01-02T10:00:03.004Z"),
        ("{} INFO pending", "2026-01-01 09:59:59,120", "2026-01-01 10:00:03,004"),
        ('{{"state": "pending", "at": {}}}', "1767225600123", "1767225609456"),
        ('{{"state": "pending", "duration_ms": {}}}', "8", "1204"),
        ("job {} pending", "123e4567-e89b-12d3-a456-426614174000", "00000000-aaaa-4bbb-8ccc-dddddddddddd"),
        ("refused, see {}", "req_011CXk29fhQ7ZpLm3TtY8a", "req_011CYz81bbW2NnRs5UuV0c"),
        ("<Cart object at {}>", "0x7f3a2c001230", "0x7f99d00ab450"),
        ("Chunk ID: {}\nOutput: no", "a1b2c3", "994400"),
        ("started, pid {}", "41", "9913"),
        ("wrote {}/out", "/tmp/tmpabcxyz", "/tmp/tmpqrstuv"),
        (LISTING + "1 failed in {}", "9.99s", "10.01s"),
        (LISTING + "checked at 10:{}\n" + LISTING, "00:01", "04:59"),
    ],
    ids=range(15),
)
def test_noise_does_not_change_an_output(template, one, other):
    assert prints.of_output(template.format(one)) == prints.of_output(template.format(other))


@pytest.mark.parametrize(
    "template",
    ["{} failed", "{}% done", '{{"id": {}}}', "{} rows left", LISTING + "copied {}\n" + LISTING],
    ids=range(5),
)
def test_a_count_changes_the_digest_but_not_the_outline(template):
    one, other = prints.of_output(template.format(41)), prints.of_output(template.format(42))
    assert one[IDENTITY] != other[IDENTITY]
    assert one[OUTLINE] == other[OUTLINE]


def test_ids_count_in_an_input_and_in_an_output_that_has_nothing_else():
    assert prints.of_input("cat 9f8e7d6c5b") != prints.of_input("cat 1a2b3c4d5e")
    assert prints.of_output("9f8e7d6c5b") != prints.of_output("1a2b3c4d5e")


def test_one_character_in_the_middle_of_a_huge_input_counts():
    assert prints.of_input(LISTING * 50 + "+" + LISTING * 50) != prints.of_input(LISTING * 50 + "-" + LISTING * 50)


@given(st.dictionaries(st.text(), values))
def test_an_object_and_its_json_are_alike(value):
    text = json.dumps(dict(reversed(value.items())), indent=1)
    assert prints.of_input(text) == prints.of_input(json.loads(text))
    assert prints.of_output(text) == prints.of_output(json.loads(text))


@pytest.mark.parametrize("hidden", [None, "[REDACTED]", "<REDACTED>", "__REDACTED__", '"<redacted>"'])
def test_hidden_content_has_no_fingerprint(hidden):
    assert prints.of_input(hidden) is None
    assert prints.of_output(hidden) is None


@pytest.mark.parametrize(
    "content", ["", "\ud800", {"a": "\udfff"}, "[" * 100_000, "{broken", 0, [], LISTING], ids=range(8)
)
def test_any_content_has_a_small_fingerprint_that_survives_as_text(content):
    pair = prints.of_input(content), prints.of_output(content)
    assert sum(map(len, pair)) <= 122
    assert tuple(Fingerprinter(b"another").from_text(to_text(one)) for one in pair) == pair


@given(texts.filter(bool) | st.binary(max_size=80).map(to_text))
def test_any_hash_a_sender_gives_can_be_compared(text):
    fingerprint = prints.from_text(text)
    assert fingerprint == prints.from_text(text) != prints.from_text(text + "!")
    assert len(samples_of(fingerprint)) <= 24


def test_a_senders_hash_never_matches_content():
    assert prints.from_text("abc")[FAMILY] != prints.of_output("abc")[FAMILY]


def test_a_key_disguises_every_part_but_keeps_the_overlap():
    overlaps, pairs = set(), []
    for key in (b"", b"a", b"long" * 100):
        pair = [Fingerprinter(key).of_output(text) for text in (LISTING[:600], LISTING[200:800])]
        overlaps.add(len(set(samples_of(pair[0])) & set(samples_of(pair[1]))))
        pairs.append(pair)
    assert len(overlaps) == 1
    assert 0 < overlaps.pop() < 24
    for part in (FAMILY, slice(4, 12), OUTLINE, slice(TRAITS + 1, None)):
        assert len({first[part] for first, _ in pairs}) == 3


def test_scheme_1_stays_as_it_was_stored():
    assert (
        to_text(prints.of_input({"command": "sleep 5"})) == "hw1:015eba58a6b59f5762ed7c7610d81f82da8b582801432233455b0b"
    )
    assert (
        to_text(prints.of_output("Error: no reply in 3.2s"))
        == "hw1:015eba58300e3b886cecb6c179491b516946609604118232a070b3"
    )


@pytest.mark.parametrize(
    ("output", "traits"),
    [
        ("Error: unknown column", FAILURE),
        ("KeyError: 'total'", FAILURE),
        ("sh: 1: jq: not found", FAILURE),
        ("BUILD FAILED", FAILURE),
        ({"error": "bad id"}, FAILURE),
        ("HTTP 429", FAILURE | THROTTLED),
        ({"type": "rate_limit_error"}, FAILURE | THROTTLED),
        ("Too Many Requests", FAILURE | THROTTLED),
        ("You have exceeded a secondary rate limit", FAILURE | THROTTLED),
        ({"status": "RESOURCE_EXHAUSTED"}, FAILURE | THROTTLED),
        ("Quota exceeded for this project", FAILURE | THROTTLED),
        ("An error occurred (SlowDown) when calling PutObject", FAILURE | THROTTLED),
        ("no slowdown was measured", 0),
        ("", BLANK),
        ([], BLANK),
        ({"error": None, "failed": 0}, 0),
        ({"error": "", "errors": []}, 0),
        ("imported with no errors, 0 failed", 0),
        ("40 of 90 done, 2 failed", 0),
        ("Updated src/error.py and failure.md", 0),
        ("429 rows", 0),
        ("Output: 3 files\nError: (none)", 0),
    ],
)
def test_an_outputs_traits(output, traits):
    assert prints.of_output(output)[TRAITS] == traits


@pytest.mark.parametrize(
    ("input", "traits"),
    [
        ("sleep 30", SLEEP),
        ({"command": "sleep 2m", "description": "Wait"}, SLEEP),
        ({"command": ["bash", "-lc", "sleep 0.5"]}, SLEEP),
        ({"command": "cd /app && sleep 30 && tail build.log"}, PACED),
        ("sleep 5\ncurl localhost", PACED),
        ({"keys": "", "duration": 60.0}, PACED),
        ({"action": "wait", "seconds": 2}, PACED),
        ({"keys": "make", "duration": 60.0}, 0),
        ({"job": 7}, 0),
        ("grep 'sleep 5' run.sh", 0),
        ({"command": "make; sleep 1"}, 0),
    ],
)
def test_an_inputs_traits(input, traits):
    assert prints.of_input(input)[TRAITS] == traits


def test_the_hooks_modules_import_nothing_heavy():
    program = "import sys, headway.detection.fingerprint, headway.detection.test_output; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"hashlib", "msgspec"} & set(loaded)
