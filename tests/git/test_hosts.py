"""The hosts that large downloads and uploads are sent on to. Nothing here makes a connection."""

from broker.egress.rules import parse_rules
from catalog.tools.git import TRANSFER


def test_a_transfer_may_reach_githubs_lfs_bucket_and_no_other():
    rules = parse_rules(TRANSFER.hosts)
    assert any(rule.matches("github-cloud.s3.amazonaws.com", 443) for rule in rules)
    assert not any(rule.matches("other.s3.amazonaws.com", 443) for rule in rules)
