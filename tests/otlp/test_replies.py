"""What model spans say about replies and prices, and the layouts in which tracing servers hand out a trace."""

import json
from base64 import b64encode
from itertools import cycle

import pytest

import headway
from tests.otlp.telemetry import Sink, agent, chat, export, tool

DONE = "no_check_declared"
ROLES = ("user", "assistant")


def conventions(prompts, reply):
    def messages(texts):
        parts = ([{"type": "text", "content": text}] for text in texts)
        return json.dumps([{"role": role, "parts": each} for role, each in zip(cycle(ROLES), parts)])

    return {"gen_ai.input.messages": messages(prompts), "gen_ai.output.messages": messages([reply])}


def flattened(prompts, reply):
    inputs = {f"llm.input_messages.{index}.message.content": text for index, text in enumerate(prompts)}
    inputs |= {f"llm.input_messages.{index}.message.role": ROLES[index % 2] for index in range(len(prompts))}
    return inputs | {"llm.output_messages.0.message.content": reply, "input.value": " ".join(prompts)}


def requests(contents, protobuf=False):
    return Sink().send(*(export(chat(n + 2, 1, n + 1, each)) for n, each in enumerate(contents)), protobuf=protobuf)


@pytest.mark.parametrize("protobuf", [False, True])
@pytest.mark.parametrize("dialect", [conventions, flattened])
@pytest.mark.parametrize("reply", ["Done.", " "])
def test_a_conversation_that_only_repeats_itself_is_a_loop(dialect, reply, protobuf):
    contents = [dialect(["Import it", *[reply, "Go on"] * turn], reply) for turn in range(8)]
    assert requests(contents, protobuf).reasons() == ["loop"]


@pytest.mark.parametrize("dialect", [conventions, flattened])
@pytest.mark.parametrize("prompt", ["Review file {}", "__REDACTED__"])
def test_the_same_answer_to_different_requests_is_no_loop(dialect, prompt):
    assert requests([dialect([prompt.format(number)], "fine") for number in range(20)]).reasons() == ["starting"]


@pytest.mark.parametrize("dialect", [conventions, flattened])
def test_reworded_replies_are_a_loop_to_the_same_nudge_but_not_as_samples_of_one_request(dialect):
    replies = [f"The import is still running, at step {step}." for step in "abcdefghi"]
    history = ["Import it", *(each for reply in replies for each in (reply, "Go on"))]
    nudged = [dialect(history[: 2 * turn + 1], reply) for turn, reply in enumerate(replies)]
    assert requests(nudged).reasons() == ["loop"]
    assert requests([dialect(["Import it"], reply) for reply in replies]).reasons() == ["starting"]


@pytest.mark.parametrize(("output_tokens", "reason"), [(0, "loop"), (10, "starting")])
def test_hidden_replies_are_a_loop_only_if_they_are_blank(output_tokens, reason):
    assert requests([{"gen_ai.usage.output_tokens": output_tokens}] * 8).reasons() == [reason]


@pytest.mark.parametrize(
    "cut",
    [
        {"gen_ai.response.finish_reasons": '["length"]'},
        {"llm.finish_reason": "MAX_TOKENS"},
        {"gen_ai.output.messages": '[{"parts": [], "finish_reason": "length"}]'},
    ],
)
def test_a_run_whose_last_reply_was_cut_off_has_failed(cut):
    assert Sink(export(chat(2, 1, 1, cut), agent(1, 0, 3))).reasons() == ["failed"]
    assert Sink(export(chat(2, 1, 1, cut), chat(3, 1, 2), agent(1, 0, 3))).reasons() == [DONE]


def test_calls_that_one_reply_asked_for_are_one_attempt():
    def refused(number):
        arguments = {"gen_ai.tool.call.arguments": f"refund the order with the number {number}"}
        return tool(number + 3, 1, number + 2, arguments, error=True)

    assert Sink(export(chat(2, 1, 1), *map(refused, range(12)))).reasons() == ["progress"]


@pytest.mark.parametrize(
    ("values", "usd", "written"),
    [
        ({"gen_ai.request.model": "gpt-4o", "llm.cost.total": 0.25}, 0.25, 0),
        ({"gen_ai.request.model": "gpt-4o", "llm.cost.total": 0.0}, 0.00035, 0),
        ({"gen_ai.request.model": "gpt-oss-120b", "gen_ai.provider.name": "ollama"}, 0, 0),
        ({"gen_ai.request.model": "claude-sonnet-4-5", "gen_ai.usage.cache_write.input_tokens": 100}, 0.000525, 100),
    ],
)
def test_a_span_is_priced_by_all_that_it_states(values, usd, written):
    spend = requests([values]).runs()[0].summary.spend
    assert (spend.usd, spend.unpriced, spend.cache_write_tokens) == (pytest.approx(usd), 0, written)


@pytest.mark.parametrize("scopes", ["scopeSpans", "instrumentationLibrarySpans"])
@pytest.mark.parametrize(
    "layout", [lambda groups: {"batches": groups}, lambda groups: {"trace": {"resourceSpans": groups}}]
)
def test_a_trace_from_tempo_is_read_like_its_export(tmp_path, layout, scopes):
    def as_tempo(fields):
        ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        fields |= {key: b64encode(bytes.fromhex(fields[key])).decode() for key in ids}
        return {scopes if key == "scopeSpans" else key: value for key, value in fields.items()}

    request = json.dumps(export(chat(2, 1, 1), tool(3, 1, 2), agent(1, 0, 3)))
    (tmp_path / "export.json").write_text(request)
    groups = json.loads(request, object_hook=as_tempo)["resourceSpans"]
    (tmp_path / "tempo.json").write_text(json.dumps(layout(groups), indent=2))
    expected, found = (headway.check(tmp_path / name, now="last") for name in ("export.json", "tempo.json"))
    assert [run.reason for run in expected.runs] == [DONE]
    assert found == expected
