"""Workers as the daemon sees them: their kinds and states, their pools, and the supervisor that starts them."""
