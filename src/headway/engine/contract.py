"""A run's labels and promises: what its channels say of it, and what its contract overrules."""

from msgspec.structs import asdict, replace

from headway.model.events import ContractBound, Event, Started

CONTRACT, FOLDER = "contract", "contract_folder"
"""The keys of the hashes of a task and of its folder, among a run's versions."""

_OVERRULED_BY_CONTRACT = (
    "task",
    "job",
    "owner",
    "unattended",
    "window_s",
    "window_steps",
    "infer_progress",
    "spend_without_progress_usd",
    "spend_without_progress_tokens",
)


def has_contract(event: Event) -> bool:
    """A sender's own versions may well have a `contract` of another kind."""
    return isinstance(event, Started) and {CONTRACT, FOLDER} <= (event.versions or {}).keys()


def merged(first: Started, other: Started) -> Started:
    """Each channel knows some of the labels; the first to state one keeps it. Every promise holds."""
    labels = {name: value for name, value in asdict(other).items() if not getattr(first, name)}
    return replace(first, **labels | _promises(first, other))


def amended(own: Started, contract: ContractBound) -> Started:
    """A run keeps the contract that it started with, also one that its wrapper applied."""
    if has_contract(own):
        return own
    return replace(
        own,
        versions={**(own.versions or {}), **(contract.versions or {})},
        **{name: value for name in _OVERRULED_BY_CONTRACT if (value := getattr(contract, name))},
        **_promises(own, contract),
    )


def _promises(one: Started, other: Started | ContractBound) -> dict[str, tuple[str, ...]]:
    return {name: tuple(dict.fromkeys(getattr(one, name) + getattr(other, name))) for name in ("checks", "metrics")}
