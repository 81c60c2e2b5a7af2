"""The HTTP API, and the parameters that its routes share."""

from typing import Annotated, TypeVar

from litestar.params import PathParameter, QueryParameter

from headway.incidents.model import Incident
from headway.recovery.model import Recovery

MAX_PAGE = 1000

Id = Annotated[int, PathParameter(ge=0, lt=2**62)]
Limit = Annotated[int, QueryParameter(ge=1, le=MAX_PAGE)]
Cursor = Annotated[int | None, QueryParameter(ge=0, lt=2**62, description="The `next` of the previous page.")]
Item = TypeVar("Item", Incident, Recovery)


def paged(found: list[Item], limit: int) -> tuple[list[Item], str | None]:
    """Return a page and the next page's cursor, from a query for one item more than the limit."""
    return found[:limit], str(found[limit - 1].id) if len(found) > limit else None
