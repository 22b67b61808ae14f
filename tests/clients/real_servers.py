"""Starts other people's inference servers on loopback, with SmolLM2: llama.cpp's, Ollama, and LiteLLM's gateway."""

import json
import os
import subprocess
import urllib.request
from contextlib import contextmanager

from support import background_process, find_tool, free_port, run_command, wait_until

MODEL_NAME = "smollm2"
GATEWAY_KEY = "sk-a-gateway-key-for-tests"
# The gateway refuses this model's requests after the first few of each minute.
LIMITED_MODEL_NAME = "limited"
REQUESTS_PER_MINUTE = 3
HTTP_TIMEOUT_S = 60
# With these, LiteLLM reads its own copies of the files that it would otherwise download at start-up.
LITELLM_LOCAL_FILES = [
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
]

WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def request_json(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"content-type": "application/json"})
    with WITHOUT_PROXY.open(request, timeout=HTTP_TIMEOUT_S) as response:
        return json.load(response)


@contextmanager
def running_server(command, health_url, log_path, **options):
    """Runs a server for the length of a `with` block, which starts once `health_url` answers."""
    with (
        log_path.open("a") as log,
        background_process(command, stdout=log, stderr=subprocess.STDOUT, **options) as server,
    ):

        def is_healthy():
            assert server.poll() is None, log_path.read_text()
            try:
                request_json(health_url)
            except OSError:
                return False
            return True

        wait_until(is_healthy, f"{command[0]} to start")
        yield


@contextmanager
def llama_server(gguf, folder, *flags):
    """Yields the URL of a `llama-server` that has four slots."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [find_tool("llama-server"), "--model", gguf, "--alias", MODEL_NAME, "--host", "127.0.0.1"]
    command += ["--port", str(port), "--parallel", "4", "--ctx-size", "4096", "--threads", "1", *flags]
    with running_server(command, f"{url}/health", folder / f"llama-server-{port}.log"):
        yield url


@contextmanager
def ollama(gguf, folder):
    """Yields the URL of an Ollama that keeps all its files in `folder`."""
    address = f"127.0.0.1:{free_port()}"
    url = f"http://{address}"
    own_settings = {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models"), "OLLAMA_NO_CLOUD": "1"}
    environment = {**os.environ, **own_settings, "OLLAMA_HOST": address}
    model_file = folder / "Modelfile"
    model_file.write_text(f"FROM {gguf}\nPARAMETER num_thread 1\n")
    program = find_tool("ollama")
    with running_server([program, "serve"], f"{url}/api/version", folder / "ollama.log", env=environment):
        run_command(program, "create", MODEL_NAME, "--file", model_file, env=environment)
        yield url


@contextmanager
def litellm(backend_url, folder):
    """Yields the URL of a LiteLLM proxy in front of a `llama-server`. It wants `GATEWAY_KEY`."""
    backend = {"model": f"hosted_vllm/{MODEL_NAME}", "api_base": f"{backend_url}/v1", "api_key": "unused"}
    config = {
        "model_list": [
            {"model_name": MODEL_NAME, "litellm_params": backend},
            {"model_name": "other", "litellm_params": backend},
            {"model_name": LIMITED_MODEL_NAME, "litellm_params": {**backend, "rpm": REQUESTS_PER_MINUTE}},
        ],
        "router_settings": {"num_retries": 0, "optional_pre_call_checks": ["enforce_model_rate_limits"]},
        "general_settings": {"master_key": GATEWAY_KEY},
    }
    config_path = folder / "litellm.yaml"
    config_path.write_text(json.dumps(config))
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    local_files = {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_LOCAL_FILES}
    environment = {**os.environ, **local_files, "HF_HUB_OFFLINE": "1"}
    command = [find_tool("litellm"), "--config", config_path, "--host", "127.0.0.1", "--port", str(port)]
    with running_server(command, f"{url}/health/liveliness", folder / "litellm.log", env=environment):
        yield url
