"""The hosts that large downloads and uploads are sent on to. Nothing here makes a connection."""

from broker.egress.rules import parse_rules
from catalog.tools.git import TRANSFER
from tests.git.support import script
from tests.harness import user_environment, write_tree


def test_a_transfer_may_reach_githubs_lfs_bucket_and_no_other():
    rules = parse_rules(TRANSFER.hosts)
    assert any(rule.matches("github-cloud.s3.amazonaws.com", 443) for rule in rules)
    assert not any(rule.matches("other.s3.amazonaws.com", 443) for rule in rules)


def test_a_go_download_that_was_sent_on_names_the_host_to_allow(root, connect, tmp_path):
    """A stand-in for go prints what go does when the proxy refuses a download."""
    script(tmp_path / "bin/go", 'echo "go: example.com/x: Get \\"https://$HOST/x.zip\\": Forbidden"; exit 1')
    write_tree(root, {"go.mod": "module example.com/app\n"})
    agent = connect(root, env={"PATH": f"{tmp_path}/bin:{user_environment()['PATH']}"})
    for host, is_named in (("storage.googleapis.com", True), ("example.com", False)):
        failed = agent.call("GoModTidy", envs={"HOST": host})
        assert failed.status == "failed" and ("--allow-host storage.googleapis.com" in failed.remarks) is is_named
