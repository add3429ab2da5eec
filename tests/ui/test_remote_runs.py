"""Runs over ssh, against a real OpenSSH server that these tests start on loopback with keys of their own."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pytest
from PySide6.QtCore import Qt

from gpuinspect.capture.launch.request import RunRequest
from gpuinspect.errors import GpuInspectError
from gpuinspect.trace.file.reader import read_trace
from gpuinspect_ui.dialogs.launch.dialog import LaunchDialog
from gpuinspect_ui.dialogs.ssh_prompt import PromptDialog

SSH, SSHD = shutil.which("ssh"), shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
GPUINSPECT = Path(sys.executable).with_name("gpuinspect")
HOST = "test-box"


@dataclass
class Server:
    folder: Path
    process: psutil.Process

    @property
    def home(self):
        return self.folder / "home"

    def kept_traces(self):
        return list(self.home.glob(".cache/gpuinspect/*"))

    def programs(self, command):
        return [child for child in self.process.children(recursive=True) if tuple(child.cmdline()) == command]


@pytest.fixture(scope="module")
def sshd(tmp_path_factory, stand_in):
    if not (SSH and SSHD):
        pytest.skip("needs ssh and sshd: install openssh-client and openssh-server")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(0o755, exist_ok=True)  # a server that root starts needs it; otherwise systemd makes it
    folder = tmp_path_factory.mktemp("sshd")
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = finder.getsockname()[1]
    variables = {"HOME": folder / "home", "PATH": "/usr/bin:/bin", **stand_in.environment}
    # The login talks, and takes nothing but one plain word: all that every kind of shell reads alike.
    login = 'printf Welcome; test "$SSH_ORIGINAL_COMMAND" = sh && cd && exec sh'
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/user_key.pub\n"
        f"PidFile none\nStrictModes no\nUsePAM no\nAuthenticationMethods publickey\nPermitUserRC no\n"
        f"SetEnv {' '.join(f'{name}={value}' for name, value in variables.items())}\nForceCommand {login}\n"
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host_key.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"Host stranger\nUserKnownHostsFile {folder}/nobody\n"
        f"Host *\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user_key\nIdentitiesOnly yes\nBatchMode yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\nRequestTTY force\nRemoteCommand false\n"
    )
    # ssh finds its settings through the password file, so only a wrapper keeps it away from the real ones.
    (folder / "bin").mkdir()
    (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {SSH} -F {shlex.quote(str(folder))}/ssh_config "$@"\n')
    (folder / "bin/ssh").chmod(0o755)
    with subprocess.Popen(
        [SSHD, "-D", "-e", "-f", folder / "sshd_config"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert any("Server listening" in line for line in server.stderr)
            yield Server(folder, psutil.Process(server.pid))
        finally:
            server.terminate()


@pytest.fixture
def server(sshd, monkeypatch):
    """With gpuinspect where `pip install --user` puts it. This side has no driver at all."""
    shutil.rmtree(sshd.home, ignore_errors=True)
    (sshd.home / ".local/bin").mkdir(parents=True)
    (sshd.home / ".local/bin/gpuinspect").symlink_to(GPUINSPECT)
    monkeypatch.setenv("PATH", f"{sshd.folder / 'bin'}:{os.environ['PATH']}")
    return sshd


@pytest.fixture
def command(stand_in, tmp_path):
    return str(stand_in.program("races")), "live", str(tmp_path / "finish")


def test_a_remote_run_is_live_and_can_be_paused_stopped_and_saved(server, user, qtbot, command, tmp_path):
    window = user.window
    user.click(window.start_page.run)
    dialog = user.dialog(LaunchDialog)
    qtbot.keyClicks(dialog.program, shlex.join(command))
    qtbot.keyClicks(dialog.host, HOST)
    qtbot.keyClick(dialog.host, Qt.Key.Key_Return)
    processes = user.wait_for_output("waiting")
    user.wait(lambda: window.document.snapshot.findings)
    assert window.badge.text() == "LIVE"
    listeners = [p for p in processes if any(c.status == psutil.CONN_LISTEN for c in p.net_connections())]
    assert listeners == [server.process]

    (program,) = server.programs(command)
    user.click_tool(window.menus.pause)
    user.wait(lambda: program.status() == psutil.STATUS_STOPPED)
    user.click_tool(window.menus.resume)
    user.wait(lambda: program.status() != psutil.STATUS_STOPPED)
    user.will_choose_file(tmp_path / "kept.gputrace")
    user.click_tool(window.menus.save)
    user.click_tool(window.menus.stop)
    user.wait(lambda: window.document.is_saved and not server.process.children())
    kept = read_trace(tmp_path / "kept.gputrace")
    assert (kept.ending.stopped, kept.findings[0].rule) == ("stopped", "unsynchronized-host-read")
    assert zipfile.ZipFile(tmp_path / "kept.gputrace").testzip() is None
    assert not program.is_running() and not server.kept_traces() and not window.banner.isVisible()


def test_arguments_arrive_exactly_as_typed(server, user):
    (server.home / "it's here").mkdir()
    (server.home / "my env").symlink_to(GPUINSPECT.parent.parent)
    (server.home / "it's here/show.py").write_text(
        "import json, os, sys\nprint(json.dumps([sys.argv[1:], os.environ['V'], os.getcwd()]), sys.prefix)"
    )
    arguments = ["", "a b", "'", '"', "$HOME", "`id`", "*", "~/x", "!!", "\\", "a\nb", "}", "é", "\udcff", "--", "-h"]
    request = RunRequest(("show.py", *arguments), (), "~/it's here", ("V=$x;'",), HOST, "~/my env/bin/gpuinspect")
    user.window.run(request)
    user.wait_for_output(json.dumps([arguments, "$x;'", str(server.home / "it's here")]))
    user.wait_for_output(str(server.home / "my env"))


def test_a_dropped_connection_keeps_what_arrived_and_says_where_the_rest_is(server, user, command):
    window = user.window
    window.run(RunRequest(command, host=HOST))
    user.wait_for_output("waiting")
    user.wait(lambda: window.document.snapshot.findings)
    (program,) = server.programs(command)
    next(parent for parent in program.parents() if parent.name().startswith("sshd")).kill()
    user.wait(lambda: window.banner.isVisible() and window.badge.text() == "INCOMPLETE")
    assert window.document.snapshot.findings and window.document.unsaved
    rest = Path(re.search(f"dropped.*scp {HOST}:(\\S+)", window.banner.message.text())[1])
    user.wait(lambda: read_trace(rest).ending and not program.is_running())
    assert read_trace(rest).findings


def test_a_trace_that_is_rewritten_during_the_run_is_followed(server, user, stand_in):
    script = "import ctypes, time\ncuda = ctypes.CDLL('libcuda.so.1')\n"
    script += "cuda.cuInit(0)\n"
    script += "while True:\n    [cuda.cuCtxSynchronize() for _ in range(300)]\n    time.sleep(0.05)"
    user.window.run(RunRequest((sys.executable, "-c", script), ("--max-events", "1000"), host=HOST))
    document = user.window.document
    user.wait(lambda: document.snapshot and document.snapshot.recording.dropped)
    assert user.window.badge.text() == "LIVE" and not document.snapshot.recording.damage


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"environment": ("HOME=/",)}, "gpuinspect was not found on test-box: install it"),
        ({"remote_gpuinspect": "env/bin/gpuinspect"}, "test-box has no program env/bin/gpuinspect"),
        ({"folder": "nowhere"}, "on test-box: the folder nowhere does not exist"),
        ({"command": ("./nothing",)}, "on test-box: ./nothing: no such program"),
        ({"host": "stranger"}, "ssh cannot connect to stranger: Host key verification failed"),
    ],
)
def test_a_remote_run_that_cannot_start_says_why(server, user, changes, message):
    user.window.run(replace(RunRequest(("true",), host=HOST), **changes))
    user.wait(user.window.banner.isVisible)
    assert user.window.banner.message.text().startswith(message)
    assert not server.kept_traces()


@pytest.mark.parametrize("host", ["-V", "-oProxyCommand=true", "me@-V", "ssh://-V", "a b", "a;b", "a\n", "$(id)"])
def test_a_host_cannot_become_an_option_or_a_command(host):
    with pytest.raises(GpuInspectError, match="not an ssh host"):
        RunRequest(("true",), host=host).check()


def test_this_side_loads_nothing_that_only_linux_has():
    script = "import sys; sys.modules.update(pty=None, termios=None, fcntl=None, resource=None, psutil=None)\n"
    script += (
        "import gpuinspect.cli.run, gpuinspect_ui.app, gpuinspect_ui.sources.remote_run, gpuinspect_ui.shell.workspace"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_prompt_hides_a_password_and_trusts_no_host_by_default(qtbot):
    for question, accepted in (("me@box's password:", True), ("Continue (yes/no/[fingerprint])?", False)):
        qtbot.addWidget(dialog := PromptDialog(question))
        dialog.show()
        qtbot.keyClicks(dialog.answer, "secret")
        qtbot.keyClick(dialog, Qt.Key.Key_Return)
        assert bool(dialog.result()) == accepted and "secret" not in dialog.answer.displayText()
