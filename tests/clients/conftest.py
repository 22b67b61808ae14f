"""Fixtures that start servers on loopback: `inferlab serve` with a tiny Llama, the referee, and a failing server."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest

import smollm2_gguf
from support import INFERLAB, MARKUP_PAYLOAD, ROOT, background_process, free_port, listening_addresses, wait_until

API_KEY = "a-key-for-tests"
SHUTDOWN_TIMEOUT_S = 40
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"

# On GitHub's runners, every run would add its report to the job's own page.
os.environ.pop("GITHUB_STEP_SUMMARY", None)


@pytest.fixture(scope="session")
def engine_flags(tmp_path_factory):
    """Returns the flags that load the tiny Llama on the CPU, with a chat template and four slots."""
    model = tmp_path_factory.mktemp("models") / "tiny"
    shutil.copytree(ROOT / "tests/fixtures/tiny/llama3", model)
    (model / "chat_template.jinja").write_text(
        "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<reply>"
    )
    return [f"--model={model}", "--tokenizer-path=bytes", "--adapter=cpu", "--max-batch=4"]


@pytest.fixture(scope="session")
def generate(engine_flags):
    """Returns a function that runs `inferlab generate`, whose output is the reference for the server's replies."""

    def run(*flags):
        return json.loads(subprocess.check_output([INFERLAB, "generate", "--json", *engine_flags, *flags]))

    return run


@pytest.fixture(scope="session")
def server(engine_flags):
    """Starts `inferlab serve`, and yields its API key and its `http` and `grpc` URLs."""
    flags = ["--port=0", "--grpc-port=0", "--api-key-env=KEY", "--idle-timeout=3s"]
    command = [INFERLAB, "serve", *engine_flags, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env={**os.environ, "KEY": API_KEY}) as process:
        addresses = {}
        for line in process.stderr:
            if " is listening on " in line:
                protocol, *_, url = line.split()
                addresses[protocol.lower()] = url
            if "http" in addresses:
                break
        yield SimpleNamespace(key=API_KEY, **addresses)
        process.terminate()
        assert process.wait(SHUTDOWN_TIMEOUT_S) == 0


@pytest.fixture(scope="session")
def gguf(tmp_path_factory):
    """Returns the path of SmolLM2 as an F16 GGUF file."""
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    paths = [huggingface_hub.hf_hub_download(SMOLLM2, file, revision=SMOLLM2_REVISION) for file in files]
    out = tmp_path_factory.mktemp("gguf") / "smollm2.gguf"
    smollm2_gguf.convert(Path(paths[0]).parent, out)
    return out


@pytest.fixture(scope="session")
def start_referee(tmp_path_factory):
    """Yields a function that starts the referee, a mock server with known latencies, and returns its URL."""
    binary = tmp_path_factory.mktemp("referee") / "referee"
    subprocess.run(["cc", "-O2", "-o", binary, ROOT / "benches/load/referee/main.c", "-lssl", "-lcrypto"], check=True)
    with ExitStack() as stack:

        def start(first_token_ms, gap_ms):
            port = free_port()
            process = stack.enter_context(background_process([binary, str(port), str(first_token_ms), str(gap_ms)]))
            wait_until(lambda: listening_addresses(process), "the referee to listen")
            return f"http://127.0.0.1:{port}"

        yield start


class FailingHandler(BaseHTTPRequestHandler):
    """Lists one model, and answers every completion request with HTTP 500."""

    def do_GET(self):
        self.reply(200, {"data": [{"id": MARKUP_PAYLOAD}]})

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        # XML cannot hold the last three characters, even escaped.
        self.reply(500, {"error": {"message": MARKUP_PAYLOAD + " \x00\x1b\uffff"}})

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
def failing_server():
    """Yields the URL of a server that has markup in its model's name and in every error."""
    with ThreadingHTTPServer(("127.0.0.1", 0), FailingHandler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()
