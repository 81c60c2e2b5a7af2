"""Put a fleet through restarts, downtime, clock steps, channel failures, edits and a person's actions, by a seed.

The server's own pipeline and alert queue run on a simulated clock. The agents know what is really wrong with them, and
every message is held to that.
"""
