import pytest

from kubewright.cli.app import main


@pytest.fixture
def kubewright(capsys):
    """Runs the command line. Returns its stdout, or its stderr if `status` is not 0."""

    def run_command(*arguments, status=0):
        exit_status = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert exit_status == status, output.err
        return output.err if status else output.out

    return run_command
