"""`headway demo`: a temporary server that watches scripted agents."""
