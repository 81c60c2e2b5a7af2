"""Interpret spans in three dialects: the OpenTelemetry GenAI conventions, OpenInference and OpenLLMetry."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from headway.model.events import BlockerType
from headway.otlp import replies, values
from headway.otlp.export import Fields, Span
from headway.otlp.values import items, parse_json
from headway.runtimes.tail import dig

Role = Literal["agent", "model", "tool", "step", "other"]
"""A step is part of a framework's own structure, between an agent and its calls."""

# RESOURCE, SPAN and SPAN_EVENT map attributes to fields. Attributes that share a field mean the same.
RESOURCE = {
    "service.name": "service",
    "service.version": "version",
    "service.instance.id": "instance",
    "host.name": "host",
    "process.pid": "pid",
}
_SPAN_ATTRIBUTES = {
    "operation": ["gen_ai.operation.name"],
    "openinference": ["openinference.span.kind"],
    "traceloop": ["traceloop.span.kind"],
    "request_type": ["llm.request.type"],
    "agent": ["gen_ai.agent.name", "agent.name", "traceloop.association.properties.lc_agent_name"],
    "workflow": ["gen_ai.workflow.name", "traceloop.workflow.name"],
    "graph_nodes": ["gen_ai.workflow.nodes"],
    "entity": ["traceloop.entity.name"],
    "conversation": ["gen_ai.conversation.id", "traceloop.association.properties.thread_id"],
    "root_conversation": ["pydantic_ai.root_conversation_id"],
    "session": ["session.id"],
    "metadata": ["metadata"],
    "tool": ["gen_ai.tool.name", "tool.name"],
    "call": ["gen_ai.tool.call.id", "tool.id"],
    "langchain_call": ["traceloop.association.properties.lc_tool_call_id"],
    "node": ["traceloop.association.properties.langgraph_node"],
    "arguments": ["gen_ai.tool.call.arguments", "tool_arguments"],
    "adk_arguments": ["gcp.vertex.agent.tool_call_args"],
    "input": ["input.value", "traceloop.entity.input"],
    "result": ["gen_ai.tool.call.result", "tool_response"],
    "adk_result": ["gcp.vertex.agent.tool_response"],
    "output": ["output.value", "traceloop.entity.output"],
    "tool_status": ["gen_ai.tool.status"],
    "model": ["gen_ai.request.model"],
    "response_model": ["gen_ai.response.model", "llm.model_name"],
    "provider": ["gen_ai.provider.name", "llm.provider"],
    "system": ["gen_ai.system"],
    "cost": ["llm.cost.total", "gen_ai.usage.cost"],
    "response": ["gen_ai.response.id"],
    "input_tokens": ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"],
    "output_tokens": ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"],
    "cache_read_tokens": [
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "llm.token_count.prompt_details.cache_read",
    ],
    "cache_write_tokens": [
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "llm.token_count.prompt_details.cache_write",
    ],
    "error": ["error.type"],
    "owner": ["headway.run"],
    "deferral": ["pydantic_ai.tool.deferral.name"],
    "all_messages": ["pydantic_ai.all_messages"],
    "final_result": ["final_result"],
    **replies.ATTRIBUTES,
}
SPAN = {attribute: field for field, attributes in _SPAN_ATTRIBUTES.items() for attribute in attributes}
SPAN_EVENT = {"exception.type": "error", "content": "content", "message": "message", "finish_reason": "finish_reason"}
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
        message = dig(result := parse_json(result), "kwargs") or dig(result, "data")
        if dig(message, "tool_call_id"):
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
        error = dig(parse_json(fields.get("result") or fields.get("adk_result")), "error")
        if isinstance(error, str) and error.startswith(_ADK_CONFIRMATION):
            return Pause("human", (call,) if (call := call_of(fields)) else ())
    if "all_messages" in fields and not span.has_error and (calls := _unanswered_calls(fields["all_messages"])):
        outcome = parse_json(fields.get("final_result"))
        return Pause("external" if dig(outcome, "calls") and not dig(outcome, "approvals") else "human", calls)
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
        parts = items(dig(message, "parts"))
        answered += [dig(part, "id") for part in parts if dig(part, "type") == "tool_call_response"]
        if dig(message, "role") == "assistant":
            asked = [part for part in parts if dig(part, "type") == "tool_call" and not dig(part, "builtin")]
            open_ids = (part.get("id") for part in asked if part.get("id") not in answered)
            return tuple(filter(None, map(values.identifier, open_ids)))
    return ()


def may_await_approval(span: Span, content: ToolContent) -> bool:
    """OpenAI Agents shows a call that needs approval only by its having arguments and no result."""
    return content.result is None and content.arguments is not None and runtime_of(span.origin.scope) == "openai-agents"
