"""Turn Codex's hook payloads into events. Each payload gets its own short process, so keep imports light."""
