class GpuInspectError(Exception):
    """A problem that the user can fix. The message is one line that names the cause."""


class TraceError(GpuInspectError):
    """A file that cannot be read as a trace."""
