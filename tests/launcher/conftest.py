import pytest


@pytest.fixture(autouse=True)
def no_name_server(monkeypatch):
    """For the launchers that run within pytest's own process."""
    monkeypatch.setattr("launcher._cli.placement.is_local", lambda name: False)


@pytest.fixture
def fake_ssh(tmp_path):
    """Acts as ssh does, on this host: it loses the folder and the variables, and passes a shell one string.

    It also prints a greeting, as login scripts do, and notes each call in the file `calls` beside it.
    """
    path = tmp_path / "fake-ssh"
    path.write_text(
        f"""#!/bin/sh
        echo "$$ $*" >> {tmp_path}/calls
        [ "$1" = -p ] && shift 2
        case $1 in unknown*) echo "ssh: Could not resolve hostname $1" >&2; exit 255;; esac
        host=$1; shift; cd /; echo "Welcome to $host"
        exec env -i PATH=/usr/bin:/bin HOST="$host" sh -c "$*"
        """
    )
    path.chmod(0o755)
    return path
