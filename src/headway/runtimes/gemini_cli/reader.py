"""Read the files of a session: the main agent's, and one for each subagent."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

from headway.model.events import Instant
from headway.model.records import Terminal
from headway.runtimes.api import Batch, BatchBuilder, Environment, File
from headway.runtimes.gemini_cli import RESUME, layout
from headway.runtimes.gemini_cli.conversation import Conversation
from headway.runtimes.gemini_cli.document import Document
from headway.runtimes.gemini_cli.history import History
from headway.runtimes.gemini_cli.links import link_continuation, link_subagent
from headway.runtimes.gemini_cli.liveness import Liveness
from headway.runtimes.gemini_cli.processes import ProcessTable
from headway.runtimes.gemini_cli.records import Record, Unknown, decode_record
from headway.runtimes.resume import resume_command
from headway.runtimes.tail import BoundedReader, JsonLines, decode, is_document, without_bom

_NO_TURNS = "it records no turn that Headway understands; this version of Gemini CLI is too old or too new"
_NO_HEADER = "it does not begin with the record that names its session"
# With this many unknown records and no turn, the file is in a format that Headway does not know.
_MAX_UNKNOWN_RECORDS = 3


class SessionReader(BoundedReader):
    def __init__(self, session: str, environment: Environment, table: ProcessTable) -> None:
        super().__init__(environment)
        self._session = session
        self._files: dict[Path, _SessionFile] = {}
        self._liveness = Liveness(environment, table)
        self._awaits_subagent = False

    def add(self, file: File) -> None:
        if (path := file.path.resolve()) not in self._files:
            self._files[path] = _SessionFile(file, self._session, self._batch)

    def _scan(self) -> Iterator[None]:
        for chats in {each.file.path.parent for each in self._files.values()}:
            for path in layout.subagent_files(chats, self._session):
                self.add(File(path, str(path)))
        # Resuming a `.json` session copies it to a `.jsonl` file.
        self._files = {path: each for path, each in self._files.items() if Path(f"{path}l") not in self._files}
        for each in list(self._files.values()):
            yield from each.scan()
        mains, subagents = self._histories()
        for earlier, later in pairwise(mains):
            link_continuation(earlier.conversation, later.conversation)
        self._awaits_subagent = False
        for child in (subagent.turns[0] for subagent in subagents):
            before = [
                each.conversation for each in mains if each.conversation.turns[0].run.began_at <= child.run.began_at
            ]
            self._awaits_subagent |= bool(before) and link_subagent(child, before[-1])
        if mains and any(each.has_header for each in self._files.values()):
            self._batch.terminals[self._session] = Terminal(resume=resume_command(RESUME, self._session))

    def settle(self, now: Instant) -> Batch:
        mains, subagents = self._histories()
        conversations = [main.conversation for main in mains]
        for earlier, later in pairwise(conversations):
            if later.turns[0].has_prompt:
                earlier.claim()
        if self._awaits_subagent:
            conversations[-1].reply = None
        unsettled = [self._liveness.settle(main, subagents, now) for main in mains[-1:]]
        unsettled += (each.turns[-1].infer_approval_of_edit(now) for each in (*conversations, *subagents))
        return self._batch.build(unsettled=any(unsettled))

    def _histories(self) -> tuple[list[History], list[Conversation]]:
        """Return those of the main agent and of the subagents that have a run, in the order of their starts."""
        found = [each.history for each in self._files.values() if each.history and each.history.conversation.turns]
        found.sort(key=lambda history: history.conversation.turns[0].run.began_at)
        subagents = [each.conversation for each in found if each.conversation.subagent]
        return [each for each in found if not each.conversation.subagent], subagents


class _SessionFile:
    def __init__(self, file: File, session: str, batch: BatchBuilder) -> None:
        self.file = file
        self.history: History | None = None
        self.has_header = False
        self._session, self._batch = session, batch
        self._lines = JsonLines(file, batch, self._restart)
        self._document = Document(file, batch) if _is_document(file.path) else None
        self._was_read = False
        self._reported: set[tuple[int | None, str]] = set()

    def _restart(self) -> None:
        self.history = None

    def scan(self) -> Iterator[None]:
        # Gemini CLI deletes a session that ends with no prompt, and old ones.
        if self._was_read and not self.file.path.exists():
            return
        self._was_read = True
        for line, record in self._document.read() if self._document else self._lines.read(decode_record):
            if isinstance(record, Record) and record.project_hash is not None and not record.id:
                # Versions that write documents let a subagent overwrite the main agent's, and never record its end.
                if self._document and record.kind == "subagent":
                    return
                yield from self._handle_header(record, line)
            elif record is not None:
                self._handle(record, line)
            yield
        if (
            self.history
            and self.history.unknown_records >= _MAX_UNKNOWN_RECORDS
            and not self.history.conversation.turns
        ):
            self._report(None, _NO_TURNS)

    def _handle_header(self, header: Record, line: int | None) -> Iterator[None]:
        if self._document or not self.history:
            self._begin(header.session_id if header.kind == "subagent" else None)
        self.has_header = True
        self._handle(header, line)
        for number, text in enumerate(header.messages or (), 1):
            try:
                self._handle(decode(bytes(text), decode_record), line)
            except ValueError as error:
                self._report(line, f"message {number}: {error}")
            yield

    def _handle(self, record: Record | Unknown, line: int | None) -> None:
        if not (history := self.history):
            self._report(None, _NO_HEADER)
            path = self.file.path
            history = self._begin(path.stem if layout.parent_session(path) else None)
        history.handle(record, partial(self._report, line))

    def _begin(self, subagent: str | None) -> History:
        folder = layout.project_root(self.file.path)
        self.history = History(Conversation(self._session, self._batch, folder, subagent=subagent), self._batch)
        return self.history

    def _report(self, line: int | None, cause: str) -> None:
        if (line, cause) not in self._reported:
            self._reported.add((line, cause))
            self._batch.report(self.file, line, cause)


def _is_document(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as stream:
        return is_document(without_bom(stream.readline(4096)))
    return False
