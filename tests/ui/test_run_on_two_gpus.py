"""One process on two stand-in GPUs, from the recorder to the window."""

import pytest

from gpuinspect.capture.launch.request import RunRequest
from gpuinspect_ui.model.lanes import Activity

MIB = 1 << 20


@pytest.fixture(autouse=True)
def machine_with_two_gpus(stand_in, monkeypatch, tmp_path):
    variables = {"STAND_IN_GPUS": "2", "STAND_IN_USAGE": str(tmp_path / "usage")}
    for name, value in (stand_in.environment_with("libnvidia-ml.so.1") | variables).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("gpuinspect_ui.shell.machine.check_machine", list)


def test_each_gpu_has_its_own_totals_and_lanes(user, stand_in, tmp_path):
    window = user.window
    window.run(RunRequest((str(stand_in.program("two_gpus")), "live", str(tmp_path / "finish"))))
    user.wait_for_output("42")
    workspace = window.workspace
    user.click_tab("nvidia-smi")

    def parts():
        gpus = workspace.breakdown.snapshot.breakdowns or []
        return [
            [gpu.parts[part] / MIB for part in ("other_allocations", "overhead", "other_processes")] for gpu in gpus
        ]

    user.wait(lambda: parts() == [[2, 64, 100], [6, 64, 200]])
    (tmp_path / "finish").touch()
    user.wait(lambda: window.badge.text() == "ENDED")
    lanes = [(lane.label, {spans.activity for spans in lane.layers}) for lane in workspace.timeline.view.lanes]
    assert lanes[2:] == [
        ("context 1 on GPU 0", set()),
        ("stream 1", {Activity.KERNEL}),
        ("context 2 on GPU 1", set()),
        ("stream 2", {Activity.DEVICE_TO_DEVICE, Activity.KERNEL}),
        ("default stream", {Activity.DEVICE_TO_HOST}),
    ]
    recording = window.document.snapshot.recording
    assert (recording.gaps, workspace.findings.list.count()) == ([], 0)
