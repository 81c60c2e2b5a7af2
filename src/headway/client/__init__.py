"""Code that runs inside an agent: the SDK, and what hooks use to deliver events.

A hook starts a new process for every call, so this file imports nothing, and the modules that a hook loads avoid
slow imports such as `typing`, `pathlib` and `contextlib`.
"""
