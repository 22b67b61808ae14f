"""Shared helpers that run inferlab and other programs, and read their results."""

import ipaddress
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INFERLAB = os.path.abspath(os.environ["INFERLAB"])
# This text breaks out of XML, HTML and Markdown unless a report escapes it.
MARKUP_PAYLOAD = """]]></failure></script><script>injected=1</script><img id="injected" src='x.png'> &amp; <!-- |"""

EXIT_PASSED = 0
EXIT_FAILED = 1
EXIT_INCONCLUSIVE = 4

COMMAND_TIMEOUT_S = 120
TERMINATE_TIMEOUT_S = 20
WAIT_TIMEOUT_S = 90
POLL_INTERVAL_S = 0.05

# `/proc/net/tcp` has this in the state column of a listening socket.
TCP_LISTEN = "0A"


def find_tool(name):
    """Returns the path of a program in this Python's environment, on PATH, or where Debian keeps daemons."""
    folders = [os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin"]
    path = shutil.which(name, path=os.pathsep.join(folders))
    assert path, f"{name} is not installed; .ci/run shows how to install it"
    return path


def run_command(*command, exit_code=EXIT_PASSED, **options):
    """Runs a command, which must exit with `exit_code` unless that is None."""
    completed = subprocess.run(
        command, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_S, check=False, **options
    )
    if exit_code is not None:
        output = f"{completed.stdout}\n{completed.stderr}"
        assert completed.returncode == exit_code, f"exit code {completed.returncode}\n{output}"
    return completed


def write_spec(path, url, **keys):
    """Writes a spec that sends short random prompts to `url`. `keys` add to its top-level keys or replace them."""
    source = {"kind": "random", "input_tokens": {"min": 16, "max": 64}, "output_tokens": {"min": 4, "max": 12}}
    spec = {"tokenizer": "bytes", "target": {"kind": "openai", "url": url}, "source": source, **keys}
    path.write_text(json.dumps(spec))
    return path


def run_benchmark(out, url, *flags, exit_code=EXIT_PASSED, **keys):
    """Benchmarks `url` into the folder `out`, with a spec that has these keys."""
    spec = write_spec(out.with_suffix(".yaml"), url, **keys)
    return run_command(INFERLAB, "run", spec, "--out", out, *flags, exit_code=exit_code)


def read_summary(folder):
    return json.loads((folder / "summary.json").read_text())


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@contextmanager
def background_process(command, **options):
    """Runs a command for the length of a `with` block."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(TERMINATE_TIMEOUT_S)
            process.kill()


def wait_until(condition, description):
    """Polls `condition`, and returns its first true value."""
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {description}"
        time.sleep(POLL_INTERVAL_S)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listening_addresses(process):
    """Returns the addresses at which a running process accepts TCP connections."""
    assert process.poll() is None, f"{process.args[0]} exited with {process.returncode}"
    open_files = set()
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            open_files.add(os.readlink(descriptor))

    addresses = []
    for table in Path("/proc/net").glob("tcp*"):
        _header, *rows = table.read_text().splitlines()
        for row in rows:
            columns = row.split()
            local_address = columns[1]
            state = columns[3]
            inode = columns[9]
            if state == TCP_LISTEN and f"socket:[{inode}]" in open_files:
                addresses.append(parse_kernel_address(local_address))
    return addresses


def parse_kernel_address(address_and_port):
    """Parses an IP address that the kernel printed in hex, as 32-bit words in the machine's byte order."""
    digits, _port = address_and_port.split(":")
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    return ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
