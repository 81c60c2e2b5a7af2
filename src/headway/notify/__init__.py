"""Send alerts and digests through the outbox."""
