"""Read the SQLite databases in which some runtimes keep their logs."""
