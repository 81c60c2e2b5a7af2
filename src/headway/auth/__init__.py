"""Tokens, principals, and what each may send."""
