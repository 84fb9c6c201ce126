"""The selection, counts and exit status of `make conformance`, with a fake suite."""

from xml.etree.ElementTree import Element, ElementTree, SubElement

import pytest

from tests.conformance import __main__ as command
from tests.conformance import suite

DNS, JOB, POD = NAMES = [f"[sig-x] {name} [Conformance]" for name in ("DNS", "Job", "Pod")]
# The child element of a test case, from Ginkgo's reporters/junit_report.go.
ELEMENT_BY_STATUS = {
    **dict.fromkeys(("failed", "timedout", "aborted"), "failure"),
    **dict.fromkeys(("interrupted", "panicked"), "error"),
    "skipped": "skipped",
}


def write_report(file, status_by_name):
    root = Element("testsuite")
    for name, status in status_by_name.items():
        test_case = SubElement(root, "testcase", name=f"[It] {name}", status=status)
        if status != "passed":
            details = SubElement(test_case, ELEMENT_BY_STATUS[status], message="skipped - no node")
            details.text = "[FAILED] no response\nIn [It] at: dns.go:1"
    ElementTree(root).write(file)


@pytest.fixture
def run_command(monkeypatch, tmp_path, capsys):
    """A function that returns the exit status, the output, and the tests given to the suite."""
    monkeypatch.setattr(command, "OUTPUT_DIRECTORY", tmp_path)
    monkeypatch.setattr(suite, "list_tests", lambda: NAMES)

    def run(*arguments, statuses=None, succeeded=True):
        selected_names = []

        def run_tests(names, _, directory):
            selected_names.extend(names)
            if statuses is not None:
                report = dict.fromkeys(names, "passed") | statuses
                write_report(directory / suite.REPORT_FILE, report)
            return succeeded

        monkeypatch.setattr(suite, "run_tests", run_tests)
        return command.main(arguments), capsys.readouterr().out, selected_names

    return run


def test_a_focused_run_counts_the_other_tests_as_not_selected(run_command):
    exit_status, output, names = run_command("--focus=DNS|Job", statuses={})
    assert (exit_status, names) == (0, [DNS, JOB])
    assert "2 passed, 0 passed on a rerun, 0 failed, 0 not run, 1 not selected" in output


@pytest.mark.parametrize("status", ["failed", "timedout", "panicked", "aborted"])
def test_a_failure_is_listed_with_its_reason(run_command, status):
    exit_status, output, _ = run_command(statuses={DNS: status})
    assert exit_status == 1
    assert f"FAILED: {DNS}\n    [FAILED] no response\n" in output
    assert "2 passed, 0 passed on a rerun, 1 failed, 0 not run\n" in output


def test_a_test_that_did_not_run_fails_the_run(run_command):
    exit_status, output, _ = run_command(statuses={DNS: "skipped", JOB: "interrupted"})
    assert exit_status == 1
    assert f"NOT RUN: {DNS}\n    skipped - no node\nNOT RUN: {JOB}\n    interrupted\n" in output


def test_a_missing_report_or_a_failure_outside_the_tests_fails_the_run(run_command):
    exit_status, output, _ = run_command()
    assert exit_status == 1
    assert "0 passed, 0 passed on a rerun, 0 failed, 3 not run" in output
    assert run_command(statuses={}, succeeded=False)[0] == 1


def test_a_rerun_repeats_the_unpassed_tests_and_reports_the_earlier_failure(run_command):
    run_command(statuses={DNS: "failed", JOB: "interrupted"})
    exit_status, output, names = run_command("--rerun", statuses={DNS: "skipped"})
    assert (exit_status, names) == (1, [DNS, JOB])
    assert "2 passed, 0 passed on a rerun, 1 failed, 0 not run" in output
    exit_status, output, names = run_command("--rerun", statuses={})
    assert (exit_status, names) == (0, [DNS])
    assert f"PASSED ON A RERUN: {DNS}\n    [FAILED] no response\n" in output


def test_an_empty_selection_is_an_error(run_command):
    assert "There is no run to repeat" in run_command("--rerun")[0]
    assert run_command("--focus=Ingress")[0] == "No conformance test matches 'Ingress'."


def test_an_unset_binaries_variable_is_an_error(monkeypatch):
    monkeypatch.delenv("KUBEWRIGHT_TEST_BINARIES", raising=False)
    assert "KUBEWRIGHT_TEST_BINARIES is not set" in command.main([])
