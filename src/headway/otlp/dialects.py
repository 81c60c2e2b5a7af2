"""Interpret spans in three dialects: the OpenTelemetry GenAI conventions, OpenInference and OpenLLMetry."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from headway.model.events import BlockerType
from headway.otlp import values
from headway.otlp.export import Fields, Span
from headway.otlp.values import items, member, parse_json

Role = Literal["agent", "model", "tool", "step", "other"]
"""A step is part of a framework's own structure, between an agent and its calls."""

_PROPERTIES = "traceloop.association.properties."

# Each table maps an attribute to a field. Attributes that share a field mean the same.
RESOURCE = {
    "service.name": "service",
    "service.version": "version",
    "service.instance.id": "instance",
    "host.name": "host",
    "process.pid": "pid",
}
SPAN = {
    "gen_ai.operation.name": "operation",
    "openinference.span.kind": "openinference",
    "traceloop.span.kind": "traceloop",
    "llm.request.type": "request_type",
    "gen_ai.agent.name": "agent",
    "agent.name": "agent",
    _PROPERTIES + "lc_agent_name": "agent",
    "gen_ai.workflow.name": "workflow",
    "traceloop.workflow.name": "workflow",
    "gen_ai.workflow.nodes": "graph_nodes",
    "traceloop.entity.name": "entity",
    "gen_ai.conversation.id": "conversation",
    _PROPERTIES + "thread_id": "conversation",
    "pydantic_ai.root_conversation_id": "root_conversation",
    "session.id": "session",
    "metadata": "metadata",
    "gen_ai.tool.name": "tool",
    "tool.name": "tool",
    "gen_ai.tool.call.id": "call",
    "tool.id": "call",
    _PROPERTIES + "lc_tool_call_id": "langchain_call",
    _PROPERTIES + "langgraph_node": "node",
    "gen_ai.tool.call.arguments": "arguments",
    "tool_arguments": "arguments",
    "gcp.vertex.agent.tool_call_args": "adk_arguments",
    "input.value": "input",
    "traceloop.entity.input": "input",
    "gen_ai.tool.call.result": "result",
    "tool_response": "result",
    "gcp.vertex.agent.tool_response": "adk_result",
    "output.value": "output",
    "traceloop.entity.output": "output",
    "gen_ai.tool.status": "tool_status",
    "gen_ai.request.model": "model",
    "gen_ai.response.model": "response_model",
    "llm.model_name": "response_model",
    "gen_ai.response.id": "response",
    "gen_ai.usage.input_tokens": "input_tokens",
    "gen_ai.usage.prompt_tokens": "input_tokens",
    "llm.token_count.prompt": "input_tokens",
    "gen_ai.usage.output_tokens": "output_tokens",
    "gen_ai.usage.completion_tokens": "output_tokens",
    "llm.token_count.completion": "output_tokens",
    "gen_ai.usage.cache_read.input_tokens": "cache_read_tokens",
    "gen_ai.usage.cache_read_input_tokens": "cache_read_tokens",
    "gen_ai.usage.details.cache_read_tokens": "cache_read_tokens",
    "llm.token_count.prompt_details.cache_read": "cache_read_tokens",
    "gen_ai.usage.cache_creation.input_tokens": "cache_write_tokens",
    "gen_ai.usage.cache_creation_input_tokens": "cache_write_tokens",
    "gen_ai.usage.cache_write_input_tokens": "cache_write_tokens",
    "gen_ai.usage.details.cache_write_tokens": "cache_write_tokens",
    "llm.token_count.prompt_details.cache_write": "cache_write_tokens",
    "error.type": "error",
    "headway.run": "owner",
    "pydantic_ai.tool.deferral.name": "deferral",
    "pydantic_ai.all_messages": "all_messages",
    "final_result": "final_result",
}
SPAN_EVENT = {
    "exception.type": "error",
    "content": "content",
    "message": "message",
    "finish_reason": "finish_reason",
}
TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_LANGCHAIN_METADATA = {"lc_agent_name": "agent", "lc_tool_call_id": "langchain_call", "langgraph_node": "node"}

_OPERATIONS: dict[str, Role] = {
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "chat": "model",
    "generate_content": "model",
    "text_completion": "model",
    "execute_tool": "tool",
    "create_agent": "other",
    "embeddings": "other",
}
_OPENINFERENCE_KINDS: dict[str, Role] = {"AGENT": "agent", "LLM": "model", "TOOL": "tool", "CHAIN": "step"}
_TRACELOOP_KINDS: dict[str, Role] = {"workflow": "agent", "agent": "agent", "tool": "tool", "task": "step"}
_RUNTIMES = {
    "pydantic": "pydantic-ai",
    "langchain": "langchain",
    "openai_agents": "openai-agents",
    "strands": "strands",
    "gcp.vertex.agent": "google-adk",
}
_SCOPES_WITHOUT_CONVERSATION_ON_TOOLS = ("gcp.vertex.agent", "opentelemetry.instrumentation.genai.")

_INTERRUPTS = frozenset({"GraphInterrupt", "NodeInterrupt", "ApprovalRequired"})
_DEFERRAL = "CallDeferred"
_CONTROL_FLOW = "ParentCommand"  # LangGraph raises this to pass control to another graph.
CANCELLATIONS = frozenset({"CancelledError", "KeyboardInterrupt", "GeneratorExit", "AbortError"})
_ADK_CONFIRMATION = "This tool call requires confirmation"


class Pause(NamedTuple):
    blocker_type: BlockerType
    calls: tuple[str, ...] = ()


@lru_cache(maxsize=256)
def runtime_of(scope: str) -> str | None:
    return next((runtime for part, runtime in _RUNTIMES.items() if part in scope), None)


def may_use_trace_id(span: Span) -> bool:
    """Return whether other events of this span's run may name no conversation, and so use the trace's id."""
    return "owner" in span.fields or span.origin.scope.startswith(_SCOPES_WITHOUT_CONVERSATION_ON_TOOLS)


def role_of(span: Span) -> Role:
    """Return the span's role. For OpenInference, also copy what its session and metadata say into its fields."""
    fields = span.fields
    if "openinference" in fields:
        return _openinference_role(span)
    if "traceloop" in fields:
        return _traceloop_role(fields)
    if operation := fields.get("operation"):
        # OpenLLMetry describes a graph in a second `invoke_agent` span, beside the one that holds the work.
        return "step" if "graph_nodes" in fields else _OPERATIONS.get(str(operation), "step")
    return "model" if fields.get("request_type") in ("chat", "completion") else "other"


def _openinference_role(span: Span) -> Role:
    fields = span.fields
    role = _OPENINFERENCE_KINDS.get(str(fields["openinference"]).upper(), "other")
    if "session" in fields:
        fields.setdefault("conversation", fields["session"])
    metadata = parse_json(fields.get("metadata"))
    if isinstance(metadata, dict):
        fields.update({name: metadata[key] for key, name in _LANGCHAIN_METADATA.items() if key in metadata})
    if role in ("agent", "step") and runtime_of(span.origin.scope) == "langchain":
        # For LangChain, the kind says only whether the span's name contains "agent".
        is_graph = span.name in (fields.get("agent"), "LangGraph") and span.name != fields.get("node")
        return "agent" if is_graph or (role == "agent" and "node" not in fields) else "step"
    return role


def _traceloop_role(fields: Fields) -> Role:
    role = _TRACELOOP_KINDS.get(str(fields["traceloop"]), "other")
    # An agent that another agent calls has the kind "task".
    entity = fields.get("entity")
    if role == "step" and entity and entity in (fields.get("agent"), "LangGraph") and entity != fields.get("node"):
        return "agent"
    return role


def agent_of(span: Span, role: Role) -> str | None:
    fields = span.fields
    agent = fields.get("agent")
    if not agent and role == "agent":
        agent = fields.get("workflow") or fields.get("entity") or ("openinference" in fields and span.name)
    return values.name(agent)


def process_of(resource: Fields) -> str | None:
    host, pid = resource.get("host"), resource.get("pid")
    return values.identifier(resource.get("instance") or (host and pid and f"{host}:{pid}"))


def call_of(fields: Fields) -> str | None:
    return values.identifier(fields.get("call") or fields.get("langchain_call"))


def tool_of(span: Span) -> str | None:
    fields = span.fields
    return values.name(fields.get("tool") or fields.get("entity") or span.name.removeprefix("execute_tool "))


def error_of(span: Span) -> str | None:
    error_type = span.fields.get("error") or span.fields.get("deferral")
    for name, fields in span.events:
        if name == "exception":
            error_type = error_type or fields.get("error")
    return values.error_class(error_type)


def has_failed(span: Span) -> bool:
    return (span.has_error or "error" in span.fields) and error_of(span) != _CONTROL_FLOW


class ToolContent(Struct, gc=False):
    arguments: Any
    result: Any
    failed: bool


def content_of(span: Span) -> ToolContent:
    """Return a tool call's arguments and result, without the wrappers that differ from one call to the next."""
    fields = span.fields
    arguments, result = fields.get("arguments"), fields.get("result")
    failed = has_failed(span) or fields.get("tool_status") == "error"
    if arguments is None:
        arguments = fields.get("input", _unless_redacted(fields.get("adk_arguments")))
    if result is None:
        result = fields.get("output", _unless_redacted(fields.get("adk_result")))
    for name, event in span.events:
        if name == "gen_ai.tool.message" and arguments is None:
            arguments = event.get("content")
        elif name == "gen_ai.choice" and result is None:
            result = event.get("message")
    if "traceloop" in fields:
        arguments, result = _traceloop_arguments(parse_json(arguments)), parse_json(result)
        result = result["output"] if isinstance(result, dict) and result.keys() == {"output", "kwargs"} else result
    if "traceloop" in fields or "openinference" in fields:
        message = member(result := parse_json(result), "kwargs") or member(result, "data")
        if member(message, "tool_call_id"):
            result, failed = message.get("content"), failed or message.get("status") == "error"
    if result is None and failed and arguments is not None:
        # A tool that raises has no result, and raising the same error for the same arguments is a repeat.
        result = error_of(span) or "error"
    return ToolContent(arguments, result, failed)


def _unless_redacted(value: object) -> object:
    """Google ADK sends "{}" when content capture is off."""
    return None if value == "{}" else value


def _traceloop_arguments(value: object) -> object:
    if isinstance(value, dict) and "input_str" in value:
        return value.get("inputs") or value["input_str"]
    return value


def pause_of(span: Span, role: Role) -> Pause | None:
    """Return the pause that the span shows, if its run stopped to wait. Such a span may have any status."""
    fields = span.fields
    if span.events or "error" in fields or "deferral" in fields:
        error_type = error_of(span)
        call = call_of(fields) if role == "tool" else None
        if error_type in _INTERRUPTS or error_type == _DEFERRAL:
            return Pause("external" if error_type == _DEFERRAL else "human", (call,) if call else ())
        for name, event in span.events:
            if name == "gen_ai.agent.paused" or (role == "agent" and event.get("finish_reason") == "interrupt"):
                return Pause("human", _interrupted_calls(event.get("message")))
    if role == "tool" and span.origin.scope == "gcp.vertex.agent":
        error = member(parse_json(fields.get("result") or fields.get("adk_result")), "error")
        if isinstance(error, str) and error.startswith(_ADK_CONFIRMATION):
            return Pause("human", (call,) if (call := call_of(fields)) else ())
    if "all_messages" in fields and not span.has_error and (calls := _unanswered_calls(fields["all_messages"])):
        outcome = parse_json(fields.get("final_result"))
        return Pause("external" if member(outcome, "calls") and not member(outcome, "approvals") else "human", calls)
    return None


def is_resume(span: Span) -> bool:
    return any(name == "gen_ai.agent.resumed" for name, _ in span.events)


def _interrupted_calls(message: object) -> tuple[str, ...]:
    """Return the call ids in Strands' printed interrupts, whose ids read `v1:before_tool_call:<call>:<uuid>`."""
    parts = message.split("tool_call:")[1:] if isinstance(message, str) else []
    return tuple(filter(None, (values.identifier(part.partition(":")[0]) for part in parts)))


def _unanswered_calls(messages: object) -> tuple[str, ...]:
    """Return the ids of the unanswered calls in pydantic-ai's last reply. They are sent even with content off."""
    answered = []
    for message in reversed(items(parse_json(messages))):
        parts = items(member(message, "parts"))
        answered += [member(part, "id") for part in parts if member(part, "type") == "tool_call_response"]
        if member(message, "role") == "assistant":
            asked = [part for part in parts if member(part, "type") == "tool_call" and not member(part, "builtin")]
            open_ids = (part.get("id") for part in asked if part.get("id") not in answered)
            return tuple(filter(None, map(values.identifier, open_ids)))
    return ()


def may_await_approval(span: Span, content: ToolContent) -> bool:
    """OpenAI Agents shows a call that needs approval only by its having arguments and no result."""
    return content.result is None and content.arguments is not None and runtime_of(span.origin.scope) == "openai-agents"
