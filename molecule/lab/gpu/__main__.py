"""The real playbooks on this machine's NVIDIA card, inside a throw-away container."""

import argparse
import os
import sys

from ..host import PROJECT, LabError, as_root


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m lab.gpu", description=__doc__)
    commands = parser.add_subparsers(dest="action", required=True)
    prepare = commands.add_parser("prepare", help="download all that a run needs to .lab/gpu; needs no GPU")
    prepare.add_argument("--from-source", action="store_true", help="llama.cpp's source in place of its release")
    commands.add_parser("build", help="compile that source with this machine's nvcc; the first run does it too")
    run = commands.add_parser("run", help="run a command in a new container, as root, in the clone; needs no network")
    run.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()

    # Only `prepare` needs more than the standard library.
    if arguments.action == "prepare":
        from .files import prepare_files

        prepare_files(from_source=arguments.from_source)
        return 0
    from .container import run_inside
    from .llama import build_if_needed

    build_if_needed()
    if arguments.action == "build":
        return 0
    if os.geteuid():
        kept = [f"{name}={os.environ.get(name, '')}" for name in ("PATH", "LD_LIBRARY_PATH")]
        python = ["env", *kept, f"PYTHONPATH={PROJECT / 'molecule'}", sys.executable, "-B", "-m", "lab.gpu"]
        os.execvp("sudo", tuple(as_root(*python, *sys.argv[1:])))
    return run_inside(arguments.command or ["bash"])


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LabError as error:
        sys.exit(str(error))
