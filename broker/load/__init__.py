"""`stockade load`: many agents, a mix of calls, and a check of every reply."""
