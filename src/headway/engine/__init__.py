"""Turn events into verdicts, with no I/O and no clock. Start reading at `rules`.

`aliases` and `order` put events under their true names and in causal order. `fold` reduces a run's events to a
`summary`. `rules` and `waits` derive a verdict from it, and `run` keeps the verdict's history. `judge` drives all of
these through time. `report`, `explain` and `timeline` write the result as records.
"""
