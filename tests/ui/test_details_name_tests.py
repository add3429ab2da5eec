from gpuinspect.trace.schema import from_rows


def test_a_findings_details_name_its_test_as_text(user, pipeline, edited_pipeline):
    name, pid = "test_a.py::test_b[<b>&amp;]", pipeline.catalog.processes[pipeline.findings[0].process].pid
    tests = from_rows("tests", [(1, pid, "test", name, "test_a.py", 3, 0, pipeline.duration, "passed")])
    workspace = user.open(edited_pipeline(tests=tests))
    user.wait(lambda: f"In test {name}" in workspace.details.sheet.toPlainText())
