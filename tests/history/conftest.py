from tests.crashes.test_full_state_disk import cramped  # noqa: F401
