"""Made-up secrets, and ways to look for them that masking cannot hide."""

from tests.lasting.support import sh

KEY = "-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIEImadeUpMadeUpMadeUpMadeUp0000\n-----END PRIVATE KEY-----\n"
VALUE = "madeUpMadeUp0123456789"


def seen(agent, script):
    """What a script prints. It goes through a file, since a result has every known secret masked."""
    result = sh(agent, f"({script}) > seen.txt 2>&1")
    assert result.status in ("ok", "failed"), result
    return (agent.root / "seen.txt").read_text(errors="replace")


def save(path, text):
    """As most editors do."""
    path.with_name("saving.tmp").write_text(text)
    path.with_name("saving.tmp").replace(path)
