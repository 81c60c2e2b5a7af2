"""A Headway runtime for Acme, an invented agent that logs all of a day's jobs to one file."""

from headway.runtimes.coverage import YES, Coverage
from headway.runtimes.jsonl import JsonlRuntime, Record, RunBuilder


class Acme(JsonlRuntime):
    name = "acme"
    glob = "~/.acme/**/*.jsonl"
    coverage = Coverage(tested="2.4", questions=YES, cost=YES)

    def recognizes(self, record: Record) -> bool:
        return "acme" in record

    def run_of(self, record: Record) -> str:
        return str(record["job"])

    def handle(self, record: Record, run: RunBuilder) -> None:
        match record["type"]:
            case "job":
                run.start(agent=record["agent"], folder=record.get("cwd"), version=record["acme"])
            case "model":
                run.usage(
                    request=record["request"],
                    model=record["model"],
                    input_tokens=record["tokens_in"],
                    output_tokens=record["tokens_out"],
                )
            case "call":
                run.tool_started(call=record["call"], tool=record["tool"], input=record["args"])
            case "result":
                run.tool_finished(call=record["call"], ok=record["exit"] == 0, output=record["output"])
            case "question":
                run.wait(blocker="you", blocker_type="human", reason="a question")
            case "answer":
                run.end_waits()
            case "done":
                run.claim_done()
            case "crash":
                run.fail(reason=record["code"])
            case other:
                run.skip(record_type=other)
