"""Replicas that share a database, and collectors on other hosts."""
