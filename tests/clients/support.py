"""What the tests share: running inferlab and other programs, and reading their results."""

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
HOSTILE = """]]></failure></script><script>injected=1</script><img id="injected" src='x.png'> &amp; <!-- |"""


def tool(name):
    """A program from this Python's environment, from PATH, or from where Debian keeps daemons."""
    folders = [os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin"]
    path = shutil.which(name, path=os.pathsep.join(folders))
    assert path, f"{name} is not installed; .ci/run shows how to install it"
    return path


def call(*command, code=0, **options):
    """Runs a command, which must exit with `code` unless that is None."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False, **options)
    assert code in (None, done.returncode), f"exit code {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def write_spec(path, url, **keys):
    source = {"kind": "random", "input_tokens": {"min": 16, "max": 64}, "output_tokens": {"min": 4, "max": 12}}
    spec = {"tokenizer": "bytes", "target": {"kind": "openai", "url": url}, "source": source, **keys}
    path.write_text(json.dumps(spec))
    return path


def run(out, url, *flags, code=0, **keys):
    """Benchmarks `url` into the folder `out`, with a spec that has these keys."""
    spec = write_spec(out.with_suffix(".yaml"), url, **keys)
    return call(INFERLAB, "run", spec, "--out", out, *flags, code=code)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()


def wait_until(condition, what):
    deadline = time.monotonic() + 90
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listening(process):
    """The addresses at which a running process accepts TCP connections."""
    assert process.poll() is None, f"{process.args[0]} exited with {process.returncode}"
    files = set()
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            files.add(os.readlink(descriptor))
    rows = [row.split() for table in Path("/proc/net").glob("tcp*") for row in table.read_text().splitlines()[1:]]
    hosts = [row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in files]
    # The kernel prints an address as 32-bit words in the machine's byte order.
    words = [[int(host[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(host), 8)] for host in hosts]
    return [ipaddress.ip_address(b"".join(parts)) for parts in words]
