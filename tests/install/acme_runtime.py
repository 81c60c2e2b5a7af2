"""A third party's runtime that uses every optional capability."""

from pathlib import Path

from headway.install.change import Change, read_exact
from headway.model.events import ClaimedDone, Started
from headway.otlp.record_writer import RecordWriter
from headway.runtimes.capabilities import Finding, TelemetryMapper


class AcmeMapper(TelemetryMapper):
    # Other mappers read `model` and `session.id` too, and the dialects give `session.id` another name.
    log_attributes = span_attributes = ("session.id", "model")
    span_prefixes = ("acme.",)

    def __init__(self, batch):
        self.batch = batch

    def owns(self, record):
        return record.origin.scope == "acme"

    def map_record(self, record, received_at):
        if "model" not in record.fields:
            raise ValueError("it names no model")
        out = RecordWriter(self.batch, "acme/otlp", record.fields["session.id"], "start", record.at, received_at)
        out.add(Started(**out.envelope("run"), agent=record.fields["model"]))

    def map_span(self, span, received_at):
        out = RecordWriter(self.batch, "acme/otlp", span.fields["session.id"], span.span_id, span.end, received_at)
        out.add(ClaimedDone(**out.envelope("run")))


class AcmeRuntime:
    name, title, variables = "acme", "Acme Agent", ("ACME_HOME",)

    def folders(self):
        return [Path.home() / ".acme"]

    def log_paths(self, since):
        return ()

    def detect(self, sample):
        return None

    def reader(self, key, environment):
        raise AssertionError("it detects no file")

    def telemetry_mapper(self, batch, followed):
        return AcmeMapper(batch)

    def diagnose(self, last_seen):
        if not self.data_folders():
            yield Finding(self.name, "blind", "No hooks.", "headway connect acme")

    def hook_installer(self):
        return self

    def plan_connect(self, data):
        path = self.folders()[0] / "hooks"
        return Change(path, read_exact(path), str(data))

    def plan_disconnect(self):
        path = self.folders()[0] / "hooks"
        return Change(path, read_exact(path), None)

    def data_folders(self):
        return {Path(text) for text in [read_exact(self.folders()[0] / "hooks")] if text}
