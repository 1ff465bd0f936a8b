import os
import subprocess
import sys

import pytest


@pytest.fixture
def python(tmp_path):
    """Run a new interpreter in an empty folder, with these arguments and environment variables."""

    def run(*arguments, status=0, **settings):
        command, environment = [sys.executable, *map(str, arguments)], os.environ | settings
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, timeout=600, check=False)
        assert done.returncode == status, done.stderr.decode(errors="replace")
        return done

    return run
