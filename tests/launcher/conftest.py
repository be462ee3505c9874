import pytest


@pytest.fixture
def fake_ssh(tmp_path):
    """Acts as ssh does, on this host: it loses the folder and the variables, and gives a shell one string.

    It also prints a greeting, as login scripts do, and notes each call in the file `calls` beside it.
    """
    path = tmp_path / "fake-ssh"
    path.write_text(
        f"""#!/bin/sh
        echo "$$ $*" >> {tmp_path}/calls
        case $1 in unknown*) echo "ssh: Could not resolve hostname $1" >&2; exit 255;; esac
        host=$1; shift; cd /; echo "Welcome to $host"
        exec env -i PATH="$PATH" HOST="$host" sh -c "$*"
        """
    )
    path.chmod(0o755)
    return path
