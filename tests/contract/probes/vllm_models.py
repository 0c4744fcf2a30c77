"""In vLLM's environment: whether it finds an implementation for each folder, and how much memory it holds back."""

import json
import sys

from vllm.config import ModelConfig
from vllm.v1.worker.extensible_kv_cache import measure_kv_cache_bytes

FREE_BYTES = 8 << 30


def problem(folder):
    try:
        ModelConfig(model=folder, skip_tokenizer_init=True)
    except Exception as error:
        return str(error)
    return None


if __name__ == "__main__":
    cache_bytes = measure_kv_cache_bytes(
        init_free_memory=FREE_BYTES, free_memory=FREE_BYTES, committed_bytes=0, requested_memory=FREE_BYTES
    )
    problems = {name: problem(folder) for name, folder in json.load(sys.stdin).items()}
    print(json.dumps({"problems": problems, "margin_bytes": FREE_BYTES - cache_bytes}))
