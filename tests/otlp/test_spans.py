import msgspec
import pytest

from headway.otlp import cache, span_tree
from tests.otlp.telemetry import Sink, agent, chat, export, span, tool

DONE = "no_check_declared"
THREAD = {"gen_ai.conversation.id": "thread"}
INTERRUPT = {"error.type": "GraphInterrupt", "gen_ai.tool.call.id": "refund-1"}


def paused(conversation=THREAD):
    return export(
        chat(2, 1, 1, conversation), tool(3, 1, 2, INTERRUPT, error=True), agent(1, 0, 3, values=conversation)
    )


def test_a_run_costs_one_event_a_call_and_three_more():
    calls = [
        export(chat(2 * n + 2, 1, n, THREAD | {"gen_ai.agent.name": "desk"}), tool(2 * n + 3, 1, n + 0.5, THREAD))
        for n in range(9)
    ]
    assert len(Sink(*calls, export(agent(1, 0, 10, values=THREAD))).stored) == 18 + 3


def test_spans_that_have_nothing_to_do_with_agents_are_accepted_and_ignored():
    sink = Sink(export(span(2, 1, None, 1, {"session.id": "web"}), span(3, 1, "embeddings", 1), span(1, 0, None, 2)))
    assert (sink.reply, sink.stored) == (b"{}", {})


def test_a_loop_written_by_hand_ends_with_its_root_span():
    sink = Sink(export(chat(3, 2, 1), tool(4, 2, 2)), export(span(2, 1, None, 3)))
    assert sink.reasons() == ["progress"]
    assert sink.send(export(span(1, 0, None, 4))).reasons() == [DONE]


@pytest.mark.parametrize(("error", "reason"), [("ValueError", "failed"), ("asyncio.CancelledError", "cancelled")])
def test_an_agent_that_raises_has_ended(error, reason):
    assert Sink(export(chat(2, 1, 1), agent(1, 0, 2, values={"error.type": error}, error=True))).reasons() == [reason]


def test_a_workflow_that_raises_fails_its_last_agent():
    workflow = span(1, 0, "invoke_workflow", 3, since=0, error=True)
    assert Sink(export(chat(3, 2, 1), agent(2, 1, 2)), export(workflow)).tally() == [("desk", "failed", 0, 100)]


def test_children_that_arrive_after_their_agent_do_not_reopen_it():
    assert Sink(export(agent(1, 0, 3)), export(chat(2, 1, 1), tool(3, 1, 2))).tally() == [("desk", DONE, 1, 100)]


def test_a_loop_shows_although_the_model_gives_every_call_one_id():
    calls = [tool(n + 2, 1, n, {"gen_ai.tool.call.id": "call_0"}) for n in range(12)]
    assert Sink(export(*calls)).reasons() == ["loop"]


@pytest.mark.parametrize("hidden", ["__REDACTED__", "[REDACTED]"])
def test_hidden_content_raises_no_loop(hidden):
    content = {"gen_ai.tool.call.arguments": hidden, "gen_ai.tool.call.result": hidden}
    assert Sink(export(*[tool(n + 2, 1, n, content) for n in range(30)])).reasons() == ["active"]


def test_a_request_that_two_libraries_report_counts_once():
    assert Sink(export(chat(3, 2, 1), chat(2, 1, 1.1), agent(1, 0, 2))).tally() == [("desk", DONE, 0, 100)]
    response = {"gen_ai.response.id": "r1"}
    assert Sink(export(chat(3, 1, 1, response), chat(2, 1, 1.1, response))).totals() == (0, 100)


def test_cached_tokens_are_taken_out_of_the_input():
    values = {"gen_ai.usage.cache_read.input_tokens": 70, "gen_ai.request.model": "gpt-4o"}
    spend = Sink(export(chat(2, 1, 1, values))).runs()[0].summary.spend
    assert (spend.input_tokens, spend.cache_read_tokens, spend.unpriced) == (30, 70, 0)


def test_a_request_that_lost_its_counts_has_an_unknown_cost():
    assert Sink(export(span(2, 1, "chat", 1, {"gen_ai.request.model": "gpt-4o"}))).runs()[0].summary.spend.unpriced == 1


def test_an_agent_waits_on_the_one_that_it_delegates_to():
    sink = Sink(export(chat(2, 1, 1)))
    for n in range(5):
        sink.send(export(tool(10 + n, 4, 200 * n, {"gen_ai.tool.call.result": "abcde"[n] * 9})), after=200)
    assert sink.reasons() == ["on_agent", "progress"]
    assert sink.restart().send(export(agent(4, 3, 900), tool(3, 1, 901), chat(5, 1, 902))).reasons() == [
        "progress",
        DONE,
    ]


def test_a_step_that_is_still_open_makes_no_second_run():
    sink = Sink(export(chat(3, 2, 1), span(2, 1, "cycle", 2)), export(chat(5, 4, 3)))
    assert sink.totals() == (0, 200)
    assert len(sink.runs()) == 1


def test_a_pause_keeps_its_claim_on_a_person_and_its_resume_joins_it_after_a_restart():
    sink = Sink(paused())
    assert sink.reasons(after=7 * 86400) == ["needs_human"]
    sink.restart().send(export(tool(2, 1, 90, {"gen_ai.tool.call.id": "refund-1"}, trace=2)))
    assert sink.reasons() == ["progress"]
    sink.send(export(chat(3, 1, 91, THREAD, trace=2), agent(1, 0, 92, values=THREAD, trace=2, since=89)))
    assert sink.tally() == [("desk", DONE, 1, 200)]


def test_a_refusal_resumes_the_run_without_its_call():
    refused = export(chat(2, 1, 90, THREAD, trace=2), agent(1, 0, 91, values=THREAD, trace=2, since=89))
    assert Sink(paused(), refused).tally() == [("desk", DONE, 0, 200)]


def test_a_restart_before_the_paused_agents_span_does_not_end_the_pause():
    first = export(chat(2, 1, 1, THREAD), tool(3, 1, 2, INTERRUPT, error=True))
    assert Sink(first).restart().send(export(agent(1, 0, 3, values=THREAD))).reasons() == ["needs_human"]


def test_another_conversation_does_not_answer_a_pause():
    other = {"gen_ai.conversation.id": "other", "gen_ai.tool.call.id": "refund-1"}
    assert Sink(paused(), export(tool(2, 1, 90, other, trace=2))).reasons() == ["needs_human", "progress"]


def test_a_call_without_a_result_is_a_pause_only_if_the_run_ends_on_it():
    silent = span(3, 1, "execute_tool", 2, {"gen_ai.tool.call.arguments": "x"})
    assert Sink(export(chat(2, 1, 1), silent, agent(1, 0, 4), scope="openai_agents")).reasons() == ["needs_human"]
    went_on = export(chat(2, 1, 1), silent, chat(4, 1, 3), agent(1, 0, 4), scope="openai_agents")
    assert Sink(went_on).tally() == [("desk", DONE, 1, 200)]


def test_a_conversation_learned_after_a_restart_joins_the_trace():
    assert Sink(export(chat(2, 1, 1))).restart().send(export(agent(1, 0, 2, values=THREAD))).tally() == [
        ("desk", DONE, 0, 100)
    ]


def test_spans_that_are_each_others_parents_do_no_harm():
    sink = Sink(export(chat(4, 2, 1), span(2, 3, "cycle", 2), span(3, 2, "cycle", 3)))
    assert sink.totals() == (0, 100)


def test_no_content_message_or_path_enters_an_event():
    path = "/home/MARKER/models/small.gguf"
    content = {
        "gen_ai.tool.call.arguments": "MARKER",
        "gen_ai.tool.call.result": "MARKER",
        "gen_ai.tool.name": "x" * 9000,
    }
    names = {"gen_ai.request.model": path, "gen_ai.conversation.id": path, "gen_ai.response.id": path}
    failure = {"error.type": "cannot open MARKER"}
    sink = Sink(
        export(
            chat(2, 1, 1, names),
            tool(3, 1, 2, content, error=True),
            agent(1, 0, 3, r"C:\MARKER\a", failure, error=True),
        )
    )
    stored = msgspec.json.encode(list(sink.stored.values()))
    assert sink.tally() == [("a", "failed", 1, 100)]
    assert b"small.gguf" in stored
    assert b"MARKER" not in stored


def test_runs_stay_whole_when_memory_overflows(monkeypatch):
    for module, limit in (
        (span_tree, "MAX_SPANS"),
        (span_tree, "MAX_TRACES"),
        (cache, "MAX_RECORDS"),
    ):
        monkeypatch.setattr(module, limit, 4)
    steps = [lambda n: chat(2, 1, 1, trace=n), lambda n: tool(3, 1, 2, trace=n), lambda n: agent(1, 0, 3, trace=n)]
    sink = Sink(*[export(step(n)) for step in steps for n in range(1, 30)])
    assert sink.tally() == [("desk", DONE, 1, 100)] * 29
