"""`notebook.py CELLS.json`: runs the cells in a real ipykernel, and prints what each put out, as JSON."""

import json
import sys
from pathlib import Path

from jupyter_client import KernelManager

manager = KernelManager(transport="ipc", ip="kernel")
manager.start_kernel()
client, outputs = manager.client(), []
client.start_channels()
try:
    client.wait_for_ready(50)
    for cell in json.loads(Path(sys.argv[1]).read_text()):
        outputs.append(messages := [])
        client.execute_interactive(cell, output_hook=messages.append, stop_on_error=False, timeout=50)
finally:
    client.stop_channels()
    manager.shutdown_kernel()
shown = ("stream", "error", "execute_result")
print(json.dumps([[each["content"] for each in messages if each["msg_type"] in shown] for messages in outputs]))
