"""Check a run again, or record a person's judgment of it."""

import asyncio
from typing import Annotated

from litestar import post
from litestar.di import NamedDependency
from litestar.params import FromPath, FromQuery, QueryParameter

from headway.model.events import CheckResult
from headway.model.parsing import quoted
from headway.outcomes.contracts import in_force
from headway.outcomes.manual import CannotVerifyError, check_again, record_judgment
from headway.outcomes.verification import Checked, Verification
from headway.server import clock
from headway.server.monitor import Monitor
from headway.web.api.runs import one_run
from headway.web.bodies import refusal


@post("/api/v1/runs/{run:str}/verify", status_code=200, summary="Run a claim's checks again, or record a judgment")
async def verify_run(
    monitor: NamedDependency[Monitor],
    run: FromPath[str],
    operation: FromQuery[str | None] = None,
    check: Annotated[str | None, QueryParameter(description="Only this check.")] = None,
    result: Annotated[CheckResult | None, QueryParameter(description="A person's judgment. No check is run.")] = None,
    uncertainty: Annotated[float | None, QueryParameter(ge=0, le=1, description="Of that judgment.")] = None,
) -> Verification:
    """It answers when the checks have ended. They go on if the caller hangs up."""
    found = await one_run(monitor, run, operation)
    if (contracts := in_force.get(monitor)) is None:
        raise refusal(503, "the server is starting or stopping")
    if uncertainty is not None and result is None:
        raise refusal(400, "`uncertainty` goes with a `result`")
    key, findings = (found.operation, found.run), {}
    try:
        if result:
            findings = await monitor.at_desk(record_judgment, contracts, *key, check, result, uncertainty, clock.now())
        elif round := await monitor.at_desk(check_again, contracts, *key, check, clock.now()):
            findings = await asyncio.wrap_future(round.done)
    except CannotVerifyError as cause:
        raise refusal(409, f"cannot verify {quoted(found.run)}: {cause}") from None
    await monitor.at_desk(lambda: monitor.desk.current(*key, clock.now()))
    checked = [Checked(name, finding.result, finding.detail) for name, finding in findings.items()]
    return Verification(await one_run(monitor, run, found.operation), checked)
