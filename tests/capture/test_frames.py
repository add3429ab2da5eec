from gpuinspect.capture.symbols.frames import assign_owners
from gpuinspect.trace.catalog import Frame


def test_without_lines_the_runtimes_templates_are_not_the_users_code():
    functions = ["cudaMalloc", "cudaError cudaMalloc<int>(int**, unsigned long)", "cudaCheck(cudaError)", "main"]
    frames = assign_owners([Frame(function, "", None, "/project/app", 16, "") for function in functions], True)
    assert [frame.owner for frame in frames] == ["cuda", "cuda", "user", "user"]
