"""Who is attached, and what each agent may use."""
