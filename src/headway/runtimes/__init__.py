"""Read agents' logs. Each runtime is a plug-in. The hook imports this package, so it imports nothing itself."""
