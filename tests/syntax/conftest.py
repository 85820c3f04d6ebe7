from tests.files.conftest import here, new_place, workspace  # noqa: F401 - fixtures
