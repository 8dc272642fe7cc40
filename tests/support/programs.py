"""Programs that some tests need and pip cannot install."""

import os
import shutil

import pytest


def require(*programs):
    """Return the path of the first program. If any is missing, skip the test plainly, or fail it under CI=true."""
    if missing := [program for program in programs if not shutil.which(program)]:
        reason = f"needs {' and '.join(missing)}, which is not on PATH"
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(f"{reason}; under CI=true no test may be skipped", pytrace=False)
        pytest.skip(reason)
    return shutil.which(programs[0])
