"""Starts `inferlab serve` on loopback, with the tiny Llama."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

INFERLAB = os.environ["INFERLAB"]
KEY = "a-key-for-tests"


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
