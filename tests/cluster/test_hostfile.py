import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collectives._control.job import MAX_RANKS
from launcher._cli.hostfile import parse_hosts, read_hostfile
from tests.jobs import launch, succeed

quickly = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("hostfile") / "hosts"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [(host.name, host.slots) for host in read_hostfile(str(path))]

    return read


@pytest.mark.parametrize(
    "content",
    [
        "a:2\nb\n",
        "a slots=2\nb slots=1",
        "a\tslots = 2\n  b  \n",
        "a\nb\nA\n",
        "# the lab\n\na:2  # has two\n\t\nb#one\n",
        "\N{BYTE ORDER MARK}a:2\r\nb\r\n",
        "a:2\rb\r",
        "a 2\nb\t 1\n",
        "a : 2\nb: 1\n",
        "a  2 all.q@a UNDEFINED\nb 1 all.q@b 0,0:0,1\n",
        "a 1 all.q@a <NULL>\nb 1 all.q@b <NULL>\na 1 long.q@a <NULL>\n",
        "a port = 2201 slots=2\nb 1 port=2202\n",
        "a\N{NO-BREAK SPACE}slots=2 max_slots=8\nb max-slots=1\n",
        "a:2 # caf\xe9\nb\n".encode("latin-1"),
    ],
)
def test_every_spelling_gives_one_plan(read, content):
    assert read(content) == [("a", 2), ("b", 1)]


@pytest.mark.parametrize(
    ("line", "names", "slots"),
    [
        ("w[1-3].lab", "w1.lab w2.lab w3.lab", 1),
        ("w[08-10]:2", "w08 w09 w10", 2),
        ("w[9-10] slots=3", "w9 w10", 3),
        ("r[1-2]w[1,4]", "r1w1 r1w4 r2w1 r2w4", 1),
        ("10.0.0.[1-2]:4", "10.0.0.1 10.0.0.2", 4),
        ("me@w1:2", "me@w1", 2),
        ("::1", "::1", 1),
        ("[::1]", "::1", 1),
        ("[::1]:2", "::1", 2),
        ("2001:db8::1:2", "2001:db8::1:2", 1),
        ("2001:DB8:0::1 slots=2", "2001:db8::1", 2),
        ("[fe80::1%eth0]:2", "fe80::1%eth0", 2),
        ("w:1024", "w", 1024),
    ],
)
def test_ranges_and_addresses(read, line, names, slots):
    assert read(line) == [(name, slots) for name in names.split()]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("-oProxyCommand=x", "cannot start with '-'"),
        ("me@-b", "cannot start with '-'"),
        ("b:0", "1 or more"),
        ("b:", "1 or more"),
        ("b slots=-1", "1 or more"),
        ("b slots=two", "1 or more"),
        ("b slots=\N{ARABIC-INDIC DIGIT TWO}", "1 or more"),
        ("b:2 slots=2", "twice"),
        ("b slots=4 max_slots=2", "more than max_slots"),
        ("b c", "'c' is not understood"),
        ("b 2 4", "'4' is not understood"),
        ("b:2 4", "twice"),
        ("b 2 slots=4", "twice"),
        ("b port=22 port=23", "port is given twice"),
        ("b port=65536", "at most 65535"),
        ("b:2222", "write port=N"),
        ("b:2:3", "[::1]:2"),
        ("b;reboot", "no host's name"),
        ("slots=2", "no host's name"),
        ("b,c", "no host's name"),
        ("w[1-4", "no host's name"),
        ("w[4-1]", "counts upwards"),
        ("w[a-c]", "counts upwards"),
        ("b\0", "not UTF-8"),
        ("b:1024", "more than 1,024 ranks"),
        ("w[1-999999999999]", "more than 1,024 ranks"),
        ("w[1-999][1-999][1-999]", "more than 1,024 ranks"),
        pytest.param("b:" + "9" * 5000, "more than 1,024 ranks", id="long count"),
        pytest.param("b" * 300, "at most 255", id="long name"),
        pytest.param("b" * 100_000, "longer than", id="long line"),
    ],
)
def test_a_bad_line_is_refused_by_its_number(read, line, reason):
    with pytest.raises(ValueError, match=f"line 3: .*{re.escape(reason)}"):
        read(f"a\n# fine so far\n{line}\n")


def test_files_that_are_no_hostfile(read, tmp_path):
    with pytest.raises(ValueError, match="names no host"):
        read("# nobody\n")
    with pytest.raises(ValueError, match=r"line 1: .*not UTF-8"):
        read("a\n".encode("utf-16"))
    with pytest.raises(ValueError, match=r"line 1: .*longer than"):
        read_hostfile("/dev/zero")
    with pytest.raises(ValueError, match=r"cannot read .*: No such file"):
        read_hostfile(str(tmp_path / "missing"))


def test_hosts_on_the_command_line():
    assert [host[:2] for host in parse_hosts("a:4, w[1,3]:2,[::1]:2,a")] == [("a", 5), ("w1", 2), ("w3", 2), ("::1", 2)]
    with pytest.raises(ValueError, match="--hosts, entry 2: 'b:x'"):
        parse_hosts("a,b:x")


def test_one_name_with_two_ports_is_two_hosts():
    assert [host[:3] for host in parse_hosts("a port=1,a port=2,a port=1")] == [("a", 2, 1), ("a", 1, 2)]


def test_dry_run_prints_the_plan_and_a_bad_file_gives_no_traceback(program):
    plan = succeed("--dry-run", "-n", 3, "--hostfile", program("w[1-2].invalid:2\n", "hosts"), "x.py").stdout
    assert [line.split()[1:3] for line in plan.splitlines()] == [
        ["0", "w1.invalid"],
        ["1", "w1.invalid"],
        ["2", "w2.invalid"],
    ]
    refused = launch("--dry-run", "--hostfile", program("a\n-b\n", "hosts"), "x.py")
    assert refused.returncode == 2
    assert "line 2" in refused.stderr and "Traceback" not in refused.stderr


PIECES = ["a", "w", "1", "07", "99999", "-", ":", "::", "[", "]", "[1-3]", ",", " ", "slots", "=", "#", "\n", "@", "%"]


@quickly
@given(st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=12).map("".join) | st.binary())
def test_any_content_gives_a_safe_plan_or_names_its_line(read, content):
    try:
        hosts = read(content)
    except ValueError as error:
        assert re.search(r", line \d+: |names no host", str(error))
    else:
        assert 0 < len(hosts) <= sum(slots for _, slots in hosts) <= MAX_RANKS
        assert all(re.fullmatch(r"[\w:][\w:.%@-]*", host, re.ASCII) for host, _ in hosts)


@quickly
@given(
    st.dictionaries(st.sampled_from(["a", "b-1", "c.lab", "10.0.0.1", "me@d"]), st.integers(1, 200), min_size=1),
    st.sampled_from(["{}:{}", "{} slots={}", " {}\tslots = {} # note"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_what_is_written_is_read_back(read, hosts, form, end):
    assert read(end.join(form.format(*entry) for entry in hosts.items())) == list(hosts.items())
