"""The pinned versions include known security fixes, and the manual states them."""

import pytest

from kubewright.config import charts, versions
from tests.environment import ROOT

CHARTS = [value for value in vars(charts).values() if isinstance(value, charts.Chart)]


@pytest.mark.parametrize(
    ("name", "minimum_version"),
    [
        ("RUNC", "1.5.4"),  # CVE-2026-151720
        ("CNI_PLUGINS", "1.9.0"),  # portmap intercepted traffic to other hosts
    ],
)
def test_pinned_version_includes_the_security_fix(name, minimum_version):
    assert versions.parse_version(getattr(versions, name)) >= versions.parse_version(
        minimum_version
    )


@pytest.mark.parametrize("chart", CHARTS, ids=lambda chart: chart.name)
def test_the_manual_states_the_pinned_chart_version(chart):
    pages = ("addons", "autoscaler", "charts")
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    assert f"`{chart.name}` {chart.version}" in manual
