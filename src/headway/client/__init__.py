"""Code that runs inside an agent: the SDK, and what hooks use to deliver events.

A hook starts a new process for every call, so the modules that it loads avoid slow imports such as `typing`,
`pathlib` and `contextlib`.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

JsonObject = dict[str, "Any"]
