"""Which names are hidden, and which text is left alone."""

import pytest

from gpuinspect.report.privacy.masking import Mask


@pytest.fixture(autouse=True)
def this_machine(monkeypatch):
    monkeypatch.setenv("HOME", "/srv/people/grace")
    monkeypatch.setenv("LOGNAME", "grace")
    monkeypatch.setattr("platform.node", lambda: "tower.lab.example.org")


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("/srv/people/grace/a.cu by Grace on tower", "~/a.cu by <user> on <host>"),
        ("ssh grace@tower.lab.example.org", "ssh <user>@<host>"),
        ("/home/ada/a.cu, /scratch/ada/ada_run2", "~/a.cu, /scratch/<user>/<user>_run2"),
        ("in /home/ada.", "in ~."),
        ("-I/home/ada/include file:///home/bob/x", "-I~/include file://~/x"),
        ("/nfs/home2/ada/a /global/homes/b/bob/b /Users/eve/c /mnt/c/Users/kim/d", "~/a ~/b ~/c ~/d"),
        ("/home/ada/home/main.cu", "~/home/main.cu"),
        ("/home/ada/x /home/adam/y", "~/x ~/y"),
        ("/home/a.b-c@corp.example/x a.b-c", "~/x <user>"),
        (r"C:\Users\ada\a.cu", r"~\a.cu"),
        ("/root/a.cu root@box7", "~/a.cu root@<host>"),
        ("/home/ada ada@gpu-17:~$ on gpu-17", "~ <user>@<host>:~$ on <host>"),
        ("[node7:01234] abort on node7", "[<host>:01234] abort on <host>"),
        ("dgx-3:41:52 [0] NCCL INFO", "<host>:41:52 [0] NCCL INFO"),
        ("/tmp/ompi.node7.1000/pid.1", "/tmp/ompi.<host>.1000/pid.1"),
        ("/home/main/a.cu int main()", "~/a.cu int main()"),
        ("http://127.0.0.1:8888/lab?token=4f0c9a&x=1", "http://127.0.0.1:8888/lab?token=<token>&x=1"),
    ],
)
def test_names_are_hidden(text, masked):
    assert Mask([text])(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "graceful towers",
        "MPI_Bcast(data, 1, MPI_INT, root, world)",
        "/opt/root/lib /rootfs/a",
        "https://example.com/users/list shows a list",
        "/opt/app/home/kernel.cu",
        "c = a@b",
    ],
)
def test_other_text_stays(text):
    assert Mask([text])(text) == text


def test_a_home_at_the_top_hides_no_slash(monkeypatch):
    monkeypatch.setenv("HOME", "/")
    assert Mask([])("/tmp/a / b") == "/tmp/a / b"
