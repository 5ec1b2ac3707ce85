import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from itertools import islice
from random import Random

import pytest

from chaos.backends.clock import Clock
from chaos.backends.proxy import Proxy
from chaos.background import Background
from chaos.damage import DAMAGES, FILES
from chaos.faults import FAULTS, UPGRADE, schedule

RECURRING = [name for name in FAULTS if name not in dict(UPGRADE)]


def steps(seed):
    return list(islice(schedule(seed, RECURRING, ["a", "b"]), len(RECURRING)))


def test_a_seed_fixes_the_schedule_and_a_round_has_every_fault():
    assert steps(1) == steps(1) != steps(2)
    assert {step.fault for step in steps(1)} == set(RECURRING)


def test_an_upgrade_comes_first_and_once_with_other_faults_between_its_steps():
    scheduled = list(islice(schedule(1, ["upgrade", "pause", "truncate"], ["a"]), 30))
    changes = [step for step in scheduled if step.fault in dict(UPGRADE)]
    assert changes == scheduled[0:9:2] and {step.fault for step in scheduled[1:9:2]} == {"pause"}
    assert {step.nodes[0]: step.fault for step in changes} == dict.fromkeys(["n0", "n1", "n2"], "upgrade")


@pytest.mark.parametrize("leader", ["n0", "n1", "n2"])
def test_a_fault_is_aimed_at_the_leader_or_past_it(leader):
    victims = {step.fault: step.aimed(leader).nodes[0] for step in steps(1)}
    assert victims["kill-leader"] == leader != victims["kill-follower"]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("how", DAMAGES)
def test_damage_always_hits_bytes_that_were_written(tmp_path, how, seed):
    written, unwritten = b"x" * 8192, bytes(100_000)
    (tmp_path / "store").mkdir()
    paths = [tmp_path / "store" / name for name in set(FILES)]
    for path in paths:
        path.write_bytes(written + unwritten)
    DAMAGES[how](tmp_path, Random(seed))
    assert not all(path.exists() and path.read_bytes().startswith(written) for path in paths)


def test_a_running_process_sees_its_clock_jump_and_return(tmp_path):
    clock, program = Clock(tmp_path / "clock"), "import sys, time\nfor _ in sys.stdin: print(time.time(), flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", program], env=clock.env, **pipes) as process:

        def days_ahead():
            process.stdin.write(b"\n")
            return round((float(process.stdout.readline()) - time.time()) / 86400)

        assert days_ahead() == 0
        with clock.moved(-2 * 86400):
            assert days_ahead() == -2
        assert days_ahead() == 0


def test_a_cut_holds_back_one_direction_until_it_heals():
    with ExitStack() as stack:
        background, proxy = stack.enter_context(closing(Background())), Proxy()
        stack.callback(lambda: background.run(proxy.close()))
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        host, port = background.run(proxy.listen("a", "b", server.getsockname()[1])).split(":")
        caller = stack.enter_context(socket.create_connection((host, int(port))))
        callee = stack.enter_context(server.accept()[0])

        background.run(proxy.cut([("b", "a")]))
        callee.sendall(b"held")
        for _ in range(20):  # Each needs a turn of the proxy's loop, in which the other direction could have moved.
            caller.sendall(b"x")
            assert callee.recv(1) == b"x"
        callee.close()
        with pytest.raises(BlockingIOError):
            caller.recv(4, socket.MSG_DONTWAIT)

        background.run(proxy.cut([]))
        assert (caller.recv(4), caller.recv(4)) == (b"held", b"")
