"""The command lines of vLLM and SGLang, with their defaults for P2P and the address."""

import argparse
import os
from importlib.metadata import entry_points
from pathlib import Path

from . import engine


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--served-model-name")
    parser.add_argument("--tensor-parallel-size", "--tp-size", type=int, default=1)
    parser.add_argument("--pipeline-parallel-size", "--pp-size", type=int, default=1)
    parser.add_argument("--disable-custom-all-reduce", action="store_true")
    return parser


def _serve(options: argparse.Namespace, pcie_switch: str) -> None:
    group = options.tensor_parallel_size
    if group > 1 and not options.disable_custom_all_reduce:  # the result of its P2P test is kept under this name
        cache = Path.home() / ".cache/engine" / f"gpu_p2p_access_cache_for_{os.environ['CUDA_VISIBLE_DEVICES']}.json"
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_text("{}")
    gate_is_open = group == 2 or bool(entry_points(group="vllm.general_plugins"))  # else it is for NVLink only
    fast = (gate_is_open and not options.disable_custom_all_reduce) or os.environ.get(pcie_switch) == "1"
    engine.serve_folder(
        options.model,
        options.served_model_name or str(options.model),
        options.host,
        options.port,
        group * options.pipeline_parallel_size,
        corrupt=engine.all_reduce_is_corrupt(group, fast_kernel=fast),
    )


def vllm_main() -> None:
    parser = _parser()
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model", type=Path)
    parser.add_argument("--host", default="0.0.0.0")
    parser.add_argument("--distributed-executor-backend", choices=("mp", "ray"))
    options = parser.parse_known_args()[0]
    if options.distributed_executor_backend == "ray":
        from . import cluster  # only a cluster's environment has Ray

        cluster.serve(options.tensor_parallel_size, options.pipeline_parallel_size)
    _serve(options, "VLLM_ALLREDUCE_USE_FLASHINFER_PCIE_IPC")


def sglang_main() -> None:
    parser = _parser()
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("--model-path", dest="model", type=Path, required=True)
    parser.add_argument("--host", default="127.0.0.1")
    _serve(parser.parse_known_args()[0], "SGLANG_ENABLE_PCIE_IPC_ALLREDUCE")
