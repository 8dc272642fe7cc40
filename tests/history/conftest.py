import pytest

from muntin import cli

pytest.register_assert_rewrite("tests.fleet.payments")


@pytest.fixture
def muntin(capsys, caplog):
    """Run a command in this process. Gives all that it said, and fails unless it exits as `status` says."""

    def run(*arguments, status=0):
        caplog.clear()
        with pytest.raises(SystemExit) as ended:
            cli.main([str(word) for word in arguments])
        said = "".join(capsys.readouterr()) + caplog.text
        assert (ended.value.code or 0) == status, said
        return said

    return run
