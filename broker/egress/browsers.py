"""Telling a browser's own calls home from the hosts that its pages want."""

from broker.egress.addresses import Host
from broker.egress.rules import parse_rules

_CHROMIUM = (
    "accounts.google.com android.clients.google.com clients2.google.com clients4.google.com dl.google.com "
    "mtalk.google.com www.google.com clientservices.googleapis.com content-autofill.googleapis.com "
    "optimizationguide-pa.googleapis.com passwordsleakcheck-pa.googleapis.com safebrowsing.googleapis.com "
    "update.googleapis.com clients2.googleusercontent.com connectivitycheck.gstatic.com www.gstatic.com "
    "*.gvt1.com *.gvt2.com"
)
_FIREFOX = "*.services.mozilla.com *.telemetry.mozilla.org aus5.mozilla.org *.cdn.mozilla.net detectportal.firefox.com"
_HOME = parse_rules((*_CHROMIUM.split(), *_FIREFOX.split()))


def is_home(host: Host, port: int) -> bool:
    return any(rule.matches(host, port) for rule in _HOME)
