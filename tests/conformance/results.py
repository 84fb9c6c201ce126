"""The results of a conformance run. A run consists of a first attempt and its reruns."""

import json
import re
from xml.etree import ElementTree

PASSED, PASSED_ON_RERUN, FAILED, NOT_RUN = "passed", "passed on a rerun", "failed", "not run"
_RESULTS_FILE = "results.json"
_MAX_LISTED_COUNT = 50


def _parse_test_case(test_case):
    """The status and its reason. Ginkgo's failed, timedout, panicked and aborted are FAILED."""
    status = test_case.get("status")
    if status == "passed":
        return PASSED, ""
    if status == "interrupted":
        return NOT_RUN, status
    if status in ("skipped", "pending"):
        return NOT_RUN, test_case.find("skipped").get("message")
    details = test_case.findtext("failure") or test_case.findtext("error") or status
    return FAILED, details.strip().splitlines()[0][:200]


def parse_report(report_file, names):
    """The status and reason of each test in `names`, from e2e.test's JUnit `report_file`."""
    test_cases = ElementTree.parse(report_file).iter("testcase") if report_file.exists() else ()
    reported = {case.get("name").removeprefix("[It] "): case for case in test_cases}
    return {
        name: _parse_test_case(reported[name]) if name in reported else (NOT_RUN, "no report")
        for name in names
    }


def save_results(attempt_directory, results):
    (attempt_directory / _RESULTS_FILE).write_text(json.dumps(results, indent=2))


def list_attempts(run_directory):
    """The directories of the attempts, oldest first."""
    return sorted(file.parent for file in run_directory.glob(f"*/{_RESULTS_FILE}"))


def load_results(run_directory):
    """The latest outcome of each test. An attempt that did not run a test keeps its failure."""
    results = {}
    for directory in list_attempts(run_directory):
        for name, (status, reason) in json.loads((directory / _RESULTS_FILE).read_text()).items():
            previous_status, previous_reason = results.get(name, (NOT_RUN, ""))
            if previous_status == FAILED and status == PASSED:
                results[name] = PASSED_ON_RERUN, previous_reason
            elif previous_status == NOT_RUN or status == FAILED:
                results[name] = status, reason
    return results


def list_unpassed_tests(results):
    return [name for name, (status, _) in results.items() if status in (FAILED, NOT_RUN)]


def select_tests(names, pattern):
    return [name for name in names if re.search(pattern, name)]


def format_summary(results, suite_size):
    """Lists the tests that did not pass at once, then the counts. `suite_size` counts all tests."""
    lines, counts = [], []
    for status in (PASSED, PASSED_ON_RERUN, FAILED, NOT_RUN):
        reasons = {name: reason for name, (other, reason) in results.items() if other == status}
        counts.append(f"{len(reasons)} {status}")
        if status != PASSED:
            for name in sorted(reasons)[:_MAX_LISTED_COUNT]:
                lines += [f"{status.upper()}: {name}", f"    {reasons[name]}"]
            if len(reasons) > _MAX_LISTED_COUNT:
                lines.append(f"{status.upper()}: {len(reasons) - _MAX_LISTED_COUNT} more")
    if len(results) < suite_size:
        counts.append(f"{suite_size - len(results)} not selected")
    return "\n".join([*lines, f"{suite_size} conformance tests: {', '.join(counts)}"])
