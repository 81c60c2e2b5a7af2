"""What lets several replicas write to one PostgreSQL database at once. SQLite has one writer, and needs none of it."""
