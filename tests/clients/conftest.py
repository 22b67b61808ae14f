"""The tests' servers, all on loopback: `inferlab serve` with the tiny Llama, the referee, and one that only fails."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import HOSTILE, INFERLAB, ROOT, free_port, listening, running, wait_until

KEY = "a-key-for-tests"

# On GitHub's runners, every run would add its report to the job's own page.
os.environ.pop("GITHUB_STEP_SUMMARY", None)


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    model = tmp_path_factory.mktemp("models") / "tiny"
    shutil.copytree(Path(__file__).parent.parent / "fixtures/tiny/llama3", model)
    (model / "chat_template.jinja").write_text(
        "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<reply>"
    )
    return [f"--model={model}", "--tokenizer-path=bytes", "--adapter=cpu", "--max-batch=4"]


@pytest.fixture(scope="session")
def generate(engine):
    def run(*flags):
        return json.loads(subprocess.check_output([INFERLAB, "generate", "--json", *engine, *flags]))

    return run


@pytest.fixture(scope="session")
def server(engine):
    flags = ["--port=0", "--grpc-port=0", "--api-key-env=KEY", "--idle-timeout=3s"]
    command = [INFERLAB, "serve", *engine, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env={**os.environ, "KEY": KEY}) as process:
        addresses = {}
        for line in process.stderr:
            if " is listening on " in line:
                addresses[line.split()[0].lower()] = line.split()[-1]
            if "http" in addresses:
                break
        yield SimpleNamespace(key=KEY, **addresses)
        process.terminate()
        assert process.wait(40) == 0


@pytest.fixture(scope="session")
def referee(tmp_path_factory):
    """Starts a `benches/referee.c` with these times, and gives its URL."""
    binary = tmp_path_factory.mktemp("referee") / "referee"
    subprocess.run(["cc", "-O2", "-o", binary, ROOT / "benches/referee.c"], check=True)
    with ExitStack() as stack:

        def start(first_token_ms, gap_ms):
            port = free_port()
            process = stack.enter_context(running([binary, str(port), str(first_token_ms), str(gap_ms)]))
            wait_until(lambda: listening(process), "the referee to listen")
            return f"http://127.0.0.1:{port}"

        yield start


class Failing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {"data": [{"id": HOSTILE}]})

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        # XML cannot hold the last three characters, even escaped.
        self.reply(500, {"error": {"message": HOSTILE + " \x00\x1b\uffff"}})

    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def failing():
    """The URL of a server whose model's name, and whose every error, is markup."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Failing) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()
