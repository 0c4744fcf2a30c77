"""In vLLM's environment: what its own parser and tables say of our commands and variables."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import vllm.envs
from vllm.config import SpeculativeConfig
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser

parser = make_arg_parser(FlexibleArgumentParser())


def problem(launch):
    try:
        for name in (name for name in launch["env"] if name.startswith("VLLM_")):
            with mock.patch.dict(os.environ, launch["env"]):
                vllm.envs.environment_variables[name]()
        # It would accept the start of a longer flag.
        unknown = [
            word for word in launch["argv"] if word.startswith("--") and word not in parser._option_string_actions
        ]
        arguments = parser.parse_args(launch["argv"][2:])
        validate_parsed_serve_args(arguments)
        assert not unknown, unknown
        assert Path(arguments.model_tag).is_dir()
        # Parsers are imported on first use, and some need a package that vLLM does not depend on.
        if arguments.tool_call_parser:
            ToolParserManager.get_tool_parser(arguments.tool_call_parser)
        if arguments.reasoning_parser:
            ReasoningParserManager.get_reasoning_parser(arguments.reasoning_parser)
        if arguments.speculative_config:
            assert set(arguments.speculative_config) <= set(SpeculativeConfig.__dataclass_fields__)
            assert repr(arguments.speculative_config["method"]) in repr(SpeculativeConfig.__annotations__["method"])
    except (Exception, SystemExit) as error:
        return repr(error)
    return None


answer = {
    "problems": [problem(launch) for launch in json.load(sys.stdin)],
    "tool_parsers": list(ToolParserManager.list_registered()),
    "reasoning_parsers": list(ReasoningParserManager.list_registered()),
    "packages": str(Path(vllm.__file__).parents[1]),
}
print(json.dumps(answer))
