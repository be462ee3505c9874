import sys

import nbformat
import psutil
import pytest
from jupyter_client import KernelManager

from tests.jobs import ROOT


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    # Over TCP it would pick five ports and free them, and another test could take one before the kernel does.
    manager = KernelManager(connection_file=str(folder / "connection.json"), transport="ipc", ip=str(folder / "ipc"))
    manager.kernel_spec.argv[0] = sys.executable
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder))
        manager.start_kernel(cwd=str(folder))
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


class Kernel:
    def __init__(self, manager, client):
        self.manager, self._client = manager, client

    def execute(self, source, on_output=lambda text: None):
        """The reply, and what the cell showed."""
        shown = []

        def note(message):
            content = message["content"]
            if text := content.get("text") or content.get("data", {}).get("text/plain"):
                shown.append(text)
                on_output("".join(shown))

        # Or for a moment after an error, the kernel would turn the next cell away.
        reply = self._client.execute_interactive(source, output_hook=note, timeout=60, stop_on_error=False)
        return reply["content"], "".join(shown)


@pytest.mark.cluster
def test_the_example_notebook_shows_what_it_says(kernel):
    cells = [cell for cell in nbformat.read(ROOT / "docs/examples/notebook.ipynb", 4).cells if cell.cell_type == "code"]
    assert sum("collectives.run(" in cell.source for cell in cells) >= 2
    for cell in cells:
        reply, shown = kernel.execute(cell.source)
        assert reply["status"] == "ok", reply
        for output in cell.outputs:
            assert set((output.get("text") or output.data["text/plain"]).splitlines()) <= set(shown.splitlines())


def test_an_exception_shows_the_line_of_its_cell(kernel):
    kernel.execute("import collectives\ndef divide(world):\n    return 1 / (1 - world.rank)")
    reply, _ = kernel.execute("collectives.run(divide, 2)")
    assert reply["ename"] == "ZeroDivisionError"
    assert "return 1 / (1 - world.rank)" in "".join(reply["traceback"])


@pytest.mark.cluster
def test_an_interrupt_stops_the_ranks_and_spares_the_kernel(kernel):
    source = """
import collectives, os, time
kept = 42
def wait(world):
    pids = world.all_gather(os.getpid())
    if world.rank == 0:
        print("pids", *pids, "end")
        time.sleep(60)
    world.barrier()
collectives.run(wait, 2)
"""
    reply, shown = kernel.execute(source, lambda text: text.endswith("end\n") and kernel.manager.interrupt_kernel())
    assert reply["ename"] == "KeyboardInterrupt"
    pids = shown.partition("pids")[2].split()[:2]
    assert not any(psutil.pid_exists(int(pid)) for pid in pids)
    assert kernel.execute("collectives.run(lambda world: kept, 1)")[1].endswith("[42]")
