"""Whether gpt-oss's chat library loads. Given a path, it also writes its vocabulary there in tiktoken's format."""

import base64
import json
import sys
from pathlib import Path

import openai_harmony

ORDINARY_TOKENS = 199_998

path = json.load(sys.stdin)
try:
    encoding = openai_harmony.load_harmony_encoding(openai_harmony.HarmonyEncodingName.HARMONY_GPT_OSS)
except Exception:
    encoding = None
if encoding and path:
    tokens = (bytes(encoding._inner.decode_bytes([rank])) for rank in range(ORDINARY_TOKENS))
    Path(path).write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens)))
print(json.dumps(encoding is not None))
