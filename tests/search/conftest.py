from tests.files.conftest import here, new_place, workspace  # noqa: F401 - fixtures
from tests.text.agents import desk, reader  # noqa: F401 - fixtures
