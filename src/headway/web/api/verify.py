"""Check a run again, or record a person's judgment of it."""

import asyncio
from typing import Annotated

from litestar import post
from litestar.di import NamedDependency
from litestar.params import FromPath, FromQuery, QueryParameter

from headway.model.events import CheckResult
from headway.model.parsing import quoted
from headway.model.records import Checked, Verification
from headway.outcomes.claims import CannotVerifyError
from headway.server.app import App
from headway.web.api.runs import one_run
from headway.web.bodies import refusal


@post("/api/v1/runs/{run:str}/verify", status_code=200, summary="Run a claim's checks again, or record a judgment")
async def verify_run(
    app: NamedDependency[App],
    run: FromPath[str],
    operation: FromQuery[str | None] = None,
    check: Annotated[str | None, QueryParameter(description="Only this check.")] = None,
    result: Annotated[CheckResult | None, QueryParameter(description="A person's judgment. No check is run.")] = None,
    uncertainty: Annotated[float | None, QueryParameter(ge=0, le=1, description="Of that judgment.")] = None,
) -> Verification:
    """It answers when the checks have ended. They go on if the caller hangs up."""
    found = await one_run(app.monitor, run, operation)
    if uncertainty is not None and result is None:
        raise refusal(400, "`uncertainty` goes with a `result`")
    key, reports = found.key, {}
    try:
        if result:
            reports = await app.claims.call(
                lambda each, now: each.record_judgment(key, check, result, uncertainty, now)
            )
        elif round := await app.claims.call(lambda each, now: each.check_again(key, check, now)):
            reports = await asyncio.wrap_future(round.done)
    except CannotVerifyError as cause:
        raise refusal(409, f"cannot verify {quoted(found.run)}: {cause}") from None
    await app.monitor.pipeline.call(lambda pipeline, now: pipeline.evaluator.evaluate_now([found.operation], now))
    checked = [Checked(name, report.result, report.detail) for name, report in reports.items()]
    return Verification(await one_run(app.monitor, run, found.operation), checked)
