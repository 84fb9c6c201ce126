"""`make conformance`. See docs/conformance.md."""

import argparse
import re
import sys
from datetime import UTC, datetime

import pytest

from kubewright.core.errors import OperationError
from tests import environment
from tests.conformance import results, suite

OUTPUT_DIRECTORY = environment.ROOT / ".kubewright/conformance"


def parse_arguments(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.conformance")
    parser.add_argument("--focus", default="", help="a regular expression for the tests' names")
    parser.add_argument(
        "--rerun", action="store_true", help="run the tests of the last run that did not pass"
    )
    parser.add_argument("--processes", type=int, default=16, help="the number of parallel tests")
    options = parser.parse_args(arguments)
    try:
        re.compile(options.focus)
    except re.PatternError as error:
        parser.error(f"--focus is not a regular expression: {error}")
    if options.processes < 1:
        parser.error("--processes must be at least 1")
    return options


def find_last_run():
    runs = sorted(filter(results.list_attempts, OUTPUT_DIRECTORY.glob("*")))
    if not runs:
        raise OperationError(f"There is no run to repeat in {OUTPUT_DIRECTORY}.")
    return runs[-1]


def run_conformance(options):
    """Return whether every test of the run has passed."""
    timestamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
    candidates = all_names = suite.list_tests()
    run_directory = find_last_run() if options.rerun else OUTPUT_DIRECTORY / timestamp
    if options.rerun:
        candidates = results.list_unpassed_tests(results.load_results(run_directory))
    names = results.select_tests(candidates, options.focus)
    if not names:
        scope = "test that the last run did not pass" if options.rerun else "conformance test"
        raise OperationError(f"No {scope} matches {options.focus!r}.")

    attempt_directory = run_directory / timestamp
    attempt_directory.mkdir(parents=True)
    try:
        succeeded = suite.run_tests(names, options.processes, attempt_directory)
    finally:
        report_file = attempt_directory / suite.REPORT_FILE
        results.save_results(attempt_directory, results.parse_report(report_file, names))
        run_results = results.load_results(run_directory)
        print(results.format_summary(run_results, len(all_names)))
        print(f"Reports and logs: {attempt_directory}")
    return succeeded and not results.list_unpassed_tests(run_results)


def main(arguments):
    """Return the argument of `sys.exit`."""
    options = parse_arguments(arguments)
    try:
        return 0 if run_conformance(options) else 1
    except (OperationError, pytest.skip.Exception) as error:  # a missing program raises the skip
        return str(error)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
