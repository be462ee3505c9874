"""`TCPStore`, and jobs that meet through one."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from collectives.mint.distributed import TCPStore, init_process_group
from tests.operators.cells import line_of, refused

HOST = "127.0.0.1"
BRIEF, LONG = timedelta(seconds=0.05), timedelta(seconds=30)


@pytest.fixture
def master():
    return TCPStore(HOST, 0, is_master=True, timeout=LONG)


@pytest.fixture
def port():
    """One that is ours: nobody listens there, and the system gives it to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


def test_keys_are_shared(master):
    client = TCPStore(HOST, master.port, timeout=LONG)
    master.set("clients\n", "é")
    client.set("", large := bytes(range(256)) * 4096)
    assert (client.get("clients\n"), master.get("")) == ("é".encode(), large)
    assert [client.add("clients", 2), master.add("clients", -3), client.get("clients")] == [2, -1, b"-1"]
    assert [client.delete_key(""), master.delete_key("")] == [True, False]


def test_the_master_waits_for_its_users_and_get_for_its_key(port):
    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(lambda: TCPStore(HOST, port, timeout=LONG).get("late")) for _ in range(2)]
        master = TCPStore(HOST, port, 3, True, LONG)  # it serves only while it exists
        master.set("late", b"")
        assert [answer.result() for answer in answers] == [b"", b""]
    del master
    with refused(RuntimeError, "only 1 of the store's 2 users"):
        TCPStore(HOST, port, 2, True, BRIEF)


def test_a_store_outlasts_a_timeout_and_a_client_of_another_protocol(master):
    client = TCPStore(HOST, master.port, timeout=timedelta(seconds=0.5))  # this also limits the time to connect
    with refused(RuntimeError, "nobody had set the key 'key' after 0.5 s"):
        client.get("key")
    with socket.create_connection((HOST, master.port)) as browser:
        browser.sendall(b"GET / HTTP/1.0\r\n\r\n")
        master.set("key", "1")
    assert client.add("key", 1) == 2


def test_a_lost_master_is_reported_at_once():
    master = TCPStore(HOST, 0, is_master=True)
    client = TCPStore(HOST, master.port)
    del master
    with refused(RuntimeError, "is lost"):
        client.get("key")


def test_mistakes_name_the_function_and_the_line(master, port):
    master.set("text", "one")
    for kind, words, mistake in [
        (TypeError, "key must be a string", lambda: master.get(1)),
        (TypeError, "TCPStore.set", lambda: master.set("key", 1)),
        (ValueError, "at most 4,096 bytes", lambda: master.set("k" * 4097, "")),
        (RuntimeError, "no integer", lambda: master.add("text", 1)),
        (ValueError, "port must be", lambda: TCPStore(HOST, 65536)),
        (RuntimeError, "one master", lambda: TCPStore(HOST, master.port, is_master=True)),
        (RuntimeError, "found no master", lambda: TCPStore(HOST, port, timeout=BRIEF)),
        (ValueError, "not both", lambda: init_process_group(init_method="", store=master)),
        (ValueError, "store needs world_size", lambda: init_process_group(store=master)),
        (RuntimeError, "tcp://HOST:PORT", lambda: init_process_group(init_method="env://", world_size=2, rank=0)),
    ]:
        with refused(kind, f"at {line_of(mistake)}: ", words):
            mistake()


@pytest.mark.parametrize(
    "place", ['init_method=f"tcp://127.0.0.1:{port}"', 'store=dist.TCPStore("127.0.0.1", port, 2, rank == 0)']
)
def test_processes_meet_without_a_launcher(program, port, place):
    path = program(f"""
        import sys
        from collectives import Tensor, communication, jit, ops
        from collectives.ops import communication as dist

        rank, port = map(int, sys.argv[1:])
        dist.init_process_group(world_size=2, rank=rank, {place})
        communication.init()
        dist.all_reduce(x := Tensor([rank + 1]), group=dist.new_group([0, 1]))
        print(communication.get_rank(), jit(ops.AllGather())(x))
    """)

    def run(rank):
        return subprocess.check_output([sys.executable, path, str(rank), str(port)], text=True, timeout=60)

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, range(2))) == ["0 [3 3]\n", "1 [3 3]\n"]
