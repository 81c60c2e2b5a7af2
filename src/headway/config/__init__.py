"""`headway.toml`: what progress and success mean for the work that matters."""

from headway.config.loading import default_path, load, load_or_default
from headway.config.schema import Config, Task

__all__ = ["Config", "Task", "default_path", "load", "load_or_default"]
