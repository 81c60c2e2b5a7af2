"""Follow the runtimes' logs as they grow."""
