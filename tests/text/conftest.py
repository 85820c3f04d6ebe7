from tests.text.agents import desk, reader  # noqa: F401 - fixtures
