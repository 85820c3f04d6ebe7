import pytest

from tests.harness import PATIENCE, Daemon


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """In place of the shared one: on a loaded machine, a real build would time out or become a job."""
    patient = Daemon(
        tmp_path_factory.mktemp("home"), f"[limits]\ntimeout_s = {PATIENCE}\npromote_after_s = {PATIENCE}\n"
    )
    yield patient
    patient.close()
