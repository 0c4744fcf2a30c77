#!/bin/sh
# Like the fork's, it takes the folder that it is called in for its own, and does not follow links.
set -eu
root=$(cd "$(dirname "$0")" && pwd)
. "$root/PROJECT_RELEASE.env"
. "$root/tools/docker_runtime.sh"
[ "$VLLM_RUNTIME_BACKEND" = native ] || { echo "ERROR: Docker runtime image unavailable." >&2; exit 1; }
python=${RUNTIME_ROOT:-$root}/.venv/bin/python
[ -x "$python" ] || { echo "ERROR: .venv is missing under RUNTIME_ROOT." >&2; exit 1; }
exec "$python" -c 'from standins.fork import main; main()' "$root" "$@"
