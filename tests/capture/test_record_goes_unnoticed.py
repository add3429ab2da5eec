"""A program, and whatever started it, see the same descriptors, terminal, signals and ending as without `record`."""

import os
import pty
import select
import shlex
import signal
import subprocess
import sys
import termios
import time

import psutil
import pytest

from gpuinspect.capture.launch.kept_output import KEPT_AT_END, KEPT_AT_START
from gpuinspect.trace.file.reader import read_trace

pytestmark = pytest.mark.usefixtures("on_stand_in")
RECORD = [sys.executable, "-m", "gpuinspect", "record", "-o", "run.gputrace", "--"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shell(script, record=RECORD):
    """`record` in the script stands for the command, up to its `--`."""
    script = script.replace("record", shlex.join(record))
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=60, start_new_session=True)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    "script",
    [
        "record echo x >/dev/full; echo $?",
        "record sh -c 'echo x; exit 3' 2>/dev/full; echo $?",
        "record yes | head -1; echo ${PIPESTATUS[0]}",
        "record sh -c 'ls /proc/$$/fd >list; exit 4' <&- >&- 2>&- 7</dev/null; echo $?; cat list",
        "record sh -c 'for i in $(seq 200); do echo a$i; echo b$i >&3; done' 3>&1",
        "record sh -c 'exec >&-; until [ -e seen ]; do sleep .1; done' | { cat; touch seen; echo ended; }",
        "{ yes; touch seen; } | record sh -c 'exec <&-; until [ -e seen ]; do sleep .1; done'; echo $?",
        "trap '' HUP CHLD; env --block-signal=USR1 record grep -E 'Sig(Blk|Ign)' /proc/self/status",
        "unset LANG LC_ALL LC_CTYPE; record printenv LC_CTYPE; echo $?",
        "record sh -c '(sleep .1 & echo $! >pid); while kill -0 $(cat pid); do sleep .1; done; echo gone'",
    ],
    ids=[
        *("full output", "full error", "reader leaves", "closed and extra", "two descriptors of a pipe"),
        *("closes its output", "closes its input", "ignored and blocked", "locale", "orphan"),
    ],
)
def test_a_script_gives_the_same_with_and_without(tmp_path, script):
    alone = shell(script, record=["env"])
    for path in list(tmp_path.iterdir()):
        path.unlink()
    assert shell(script).stdout == alone.stdout != ""


def test_a_file_can_be_sought_in_and_the_trace_has_what_the_program_added(tmp_path):
    program = "import os; os.write(1, b'..body\\n'); os.lseek(1, 7, 0); os.write(1, b'hd'); os.write(2, b'oh\\n')"
    (tmp_path / "errors").write_text("earlier\n")
    run = shell(f"{{ echo before; record {sys.executable} -c {shlex.quote(program)}; }} >out 2>>errors")
    assert (run.returncode, (tmp_path / "out").read_text()) == (0, "before\nhdbody\n")
    assert sorted(read_trace(tmp_path / "run.gputrace").output.replace("..", "hd").split()) == ["hdbody", "oh"]


def test_the_trace_has_both_ends_of_a_large_file(tmp_path):
    shell("record sh -c 'echo first; yes | head -c 20000000; echo last' >out")
    output = read_trace(tmp_path / "run.gputrace").output
    assert (output[:6], output[-5:]) == ("first\n", "last\n")
    before, _, after = output.partition(" bytes are left out of the trace]\n")
    kept, _, omitted = before.rpartition("\n[")
    assert len(kept) + int(omitted.replace(",", "")) + len(after) == (tmp_path / "out").stat().st_size
    assert len(output) < 1.5 * (KEPT_AT_START + KEPT_AT_END)


def test_a_process_substitution_is_no_child_of_the_program(tmp_path):
    assert shell("exec > >(cat); exec record echo x").stdout == "x\n"
    assert read_trace(tmp_path / "run.gputrace").complete


def test_a_late_child_lives_and_is_named(on_stand_in, tmp_path):
    late = f"until [ -e ended ]; do sleep .1; done; {on_stand_in.program('races')} early_read"
    run = shell(f"record sh -c '({late}) &'; touch ended")
    assert run.stdout == "0 then 42\n"
    assert "unrecorded:" not in run.stderr
    assert any("ran on after the program" in gap for gap in read_trace(tmp_path / "run.gputrace").gaps)


@pytest.mark.parametrize(("name", "options"), [("SEGV", []), ("KILL", []), ("PIPE", ["--error-exitcode", "9"])])
def test_record_dies_as_the_program_did(record, name, options):
    run = record("sh", "-c", f"ulimit -c 0; kill -{name} $$", options=options)
    number = signal.Signals[f"SIG{name}"]
    assert (run.exit_code, run.report["exit_code"]) == (-number, 128 + number)


COUNTS_SIGNALS = """
import os, signal, sys
if sys.argv[1] == "own group":
    os.setpgid(0, 0)
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print("ready", flush=True)
while (number := signal.sigwait(signal.valid_signals())) != signal.SIGUSR2:
    print(int(number), flush=True)
"""


@pytest.mark.parametrize(
    ("send", "group"), [(os.kill, "same"), (os.killpg, "same"), (os.killpg, "own group")], ids=["alone", "group", "own"]
)
def test_each_signal_arrives_once_and_the_program_decides(start_recording, send, group):
    recording = start_recording(sys.executable, "-c", COUNTS_SIGNALS, group)
    recording.wait_for("ready")
    for name in ("TERM", "HUP", "INT", "QUIT", "USR1", "ALRM", "WINCH", "TSTP", "RTMIN"):
        send(recording.pid, number := signal.Signals[f"SIG{name}"])
        assert recording.stdout.readline() == f"{number.value}\n"
    recording.send_signal(signal.SIGUSR2)
    run = recording.finish()
    assert (run.stdout, run.exit_code, read_trace(run.trace).ending.stopped) == ("", 0, "")


def test_a_handler_takes_as_long_as_it_needs(start_recording):
    script = "trap 'sleep 4; echo saved; exit 5' TERM; echo ready; while :; do sleep .1; done"
    recording = start_recording("sh", "-c", script)
    recording.wait_for("ready")
    recording.terminate()
    run = recording.finish()
    assert (run.stdout, run.exit_code) == ("saved\n", 5)


class Terminal:
    """An interactive shell."""

    def __init__(self):
        self.descriptor, its_end = pty.openpty()
        self._unread = ""

        def take_terminal():
            os.login_tty(its_end)
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it

        environment = {**os.environ, "TERM": "xterm", "PS1": "prompt> ", "HISTFILE": ""}
        self.shell = subprocess.Popen(["bash", "--norc"], env=environment, preexec_fn=take_terminal, close_fds=False)
        os.close(its_end)
        self.read_to("prompt> ")

    def type(self, keys):
        os.write(self.descriptor, keys.replace("record", shlex.join(RECORD)).encode())

    def read_to(self, text):
        while text not in self._unread:
            assert select.select([self.descriptor], [], [], 30)[0], self._unread
            self._unread += os.read(self.descriptor, 4096).decode()
        before, _, self._unread = self._unread.partition(text)
        return before


@pytest.fixture
def terminal():
    opened = Terminal()
    yield opened
    os.close(opened.descriptor)
    opened.shell.wait(30)


def test_curses_gets_keys_and_the_new_size(terminal, tmp_path):
    (tmp_path / "screen.py").write_text("""import curses
def main(screen):
    screen.addstr("drawn")
    key = screen.getkey()
    screen.addstr(" got a key")
    screen.timeout(50)  # curses misses a resize that comes just before it blocks
    while (code := screen.getch()) < 0:
        pass
    return key, curses.keyname(code).decode(), screen.getmaxyx()
print(*curses.wrapper(main))""")
    terminal.type(f"env -u LINES -u COLUMNS record {sys.executable} screen.py\n")
    terminal.read_to("drawn")
    terminal.type("q")
    terminal.read_to("got a key")
    termios.tcsetwinsize(terminal.descriptor, (33, 99))
    assert "q KEY_RESIZE (33, 99)" in terminal.read_to("prompt> ")
    assert read_trace(tmp_path / "run.gputrace").output == "[the output went to a terminal, and is not in the trace]\n"


def test_ctrl_c_leaves_a_loop(terminal, tmp_path):
    (tmp_path / "loop").write_text(f"for i in 1 2; do {shlex.join(RECORD)} sh -c 'echo round; exec cat'; done")
    terminal.type("bash loop\n")
    terminal.read_to("round")
    terminal.type("\x03")
    assert "round" not in terminal.read_to("prompt> ")


def test_ctrl_z_stops_the_job_and_fg_continues_it(terminal):
    terminal.type("record sh -c 'echo $((6 * 7)); read line; echo got $line; exit 3'\n")
    terminal.read_to("42\r\n")
    terminal.type("\x1a")
    assert "Stopped" in terminal.read_to("prompt> ")
    [job] = psutil.Process(terminal.shell.pid).children()
    terminal.type("fg; echo status $?\n")
    wait_until(lambda: job.status() != psutil.STATUS_STOPPED)
    terminal.type("more\n")
    assert "got more" in terminal.read_to("status 3")
