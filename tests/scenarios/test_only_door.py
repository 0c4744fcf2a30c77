"""The gateway is the only way to a server, and lets through only what has been checked. llama.cpp is real."""

import json
import re

import pytest
from lab.demo import ask
from lab.mirrors.models import MODEL

from tests.support.past import KEY, RELEASE_SETTINGS

SERVER, CHECK = "gpurig-serve@main-0", "gpurig-check@main-0"
QUESTION = "What is the capital of France?"
# What a local user gets from the server's port and from each socket that leads to it.
KNOCK = """
import glob, socket, sys
def knock(family, address):
    try:
        with socket.socket(family) as way:
            way.settimeout(10)
            way.connect(address)
            way.sendall(b"GET /props HTTP/1.0\\r\\n\\r\\n")
            return way.recv(12).decode()[9:]
    except OSError as error:
        return type(error).__name__
paths = glob.glob("/run/gpurig*/*/*.sock")
print(knock(socket.AF_INET, ("127.0.0.1", int(sys.argv[1]))), *(knock(socket.AF_UNIX, path) for path in paths))
"""
SHUT = ["ConnectionRefusedError", "PermissionError", "PermissionError"]
# It takes the server's port, and notes whoever calls.
SQUATTER = """
import socket
listener = socket.create_server(("127.0.0.1", 18000))
while True:
    listener.accept()
    open("/tmp/squatted", "w")
"""
REQUEST = """
import sys, urllib.error, urllib.request as http
try:
    reply = http.urlopen(http.Request("http://127.0.0.1:8000/v1/models", headers={"Authorization": sys.argv[1]}))
except urllib.error.HTTPError as error:
    reply = error
print(reply.status)
"""
# A client that asks from the first moment of a boot, and keeps all that it is told.
EARLY_CLIENT = """
import json, time, urllib.request
body = json.dumps({"prompt": "The days of the week are Monday, Tuesday,", "temperature": 0, "max_tokens": 6}).encode()
while True:
    try:
        reply = json.load(urllib.request.urlopen("http://127.0.0.1:8000/v1/completions", body))
        print(json.dumps(reply["choices"][0]["text"]), file=open("/run/heard", "a"), flush=True)
        time.sleep(2)
    except OSError:
        time.sleep(0.1)
"""


def knock(rig, user="nobody", port=18000):
    return rig.run(f"cd / && runuser -u {user} python3 - {port}", KNOCK).split()


def gateway_status(rig, key=""):
    return int(rig.run(f"python3 - 'Bearer {key}'", REQUEST))


def squat(rig):
    rig.run("cat > /run/squatter.py && systemd-run --unit=squatter --uid=nobody python3 /run/squatter.py", SQUATTER)
    until(rig, "ss -Hltn sport = :18000 | grep -q .")


def until(rig, condition):
    rig.run(f"for _ in $(seq 600); do {condition} && exit; sleep 0.5; done; exit 1")


def status(rig):
    return rig.ssh.attempt("gpurig status").stdout


def serve(rig, **settings):
    return rig.play("site.yml", {"rig_serve_context": 512, **settings}, ["--tags", "serve,gateway"])


def test_no_local_user_gets_around_the_gateway_or_in_behind_it(rigs):
    rig = rigs.provisioned()
    assert "Paris" in ask(rig, QUESTION)
    assert knock(rig) == SHUT
    # Without root, and as the one user to whom the stand-in NVML shows the server's memory.
    assert re.search("^server +ok", rig.run("cd / && runuser -u gpurig gpurig status; true"), re.MULTILINE)

    rig.run("gpurig serve stop")
    assert "is stopped (sudo" in status(rig)
    squat(rig)
    assert gateway_status(rig) == 502
    rig.run(f"gpurig serve start && systemctl start {CHECK}")
    assert "Paris" in ask(rig, QUESTION)
    assert not rig.host.file("/tmp/squatted").exists

    rig.run("mv /var/lib/gpurig/models /srv/disk && ln -s /mnt/absent /var/lib/gpurig/models")
    rig.run(f"systemctl restart {SERVER}")
    until(rig, f"systemctl show -p SubState {SERVER} | grep -q auto-restart")
    assert "keeps failing" in (said := status(rig))
    assert "cannot read" in said


@pytest.mark.extended
def test_a_server_on_the_rigs_network_is_just_as_closed_and_without_a_gateway_open(rigs):
    rig = rigs.provisioned()
    serve(rig, rig_serve_network=True).succeeded()
    pid = rig.run(f"systemctl show --value -p MainPID {SERVER}").strip()
    assert rig.run(f"readlink /proc/{pid}/ns/net") == rig.run("readlink /proc/1/ns/net")
    rig.run("apt-get install --yes --no-install-recommends nftables && nft flush ruleset")
    assert knock(rig) == SHUT
    assert "Paris" in ask(rig, QUESTION)
    rig.run("systemd-run --uid=gpurig python3 -m http.server --bind 127.0.0.1 4444")  # as Ollama's runner listens
    until(rig, "ss -Hltn sport = :4444 | grep -q .")
    assert [knock(rig, user, 4444)[0] for user in ("gpurig", "nobody")] == ["404", "TimeoutError"]

    # For a moment the relay outlives a server that dies. Here the server's port is taken in that moment.
    rig.run(f"mkdir /run/systemd/system/{SERVER}.service.d && cd $_ && echo '[Service]\nExitType=cgroup' > linger.conf")
    rig.run(f"systemctl daemon-reload && kill -KILL {pid} && rm -r /run/systemd/system/{SERVER}.service.d")
    squat(rig)
    assert rig.run("ps --user gpurig -o comm=").startswith("systemd-socket")
    assert rig.ssh.attempt("timeout 3 python3 - Bearer", REQUEST).returncode == 124
    assert not rig.host.file("/tmp/squatted").exists
    rig.run("systemctl stop squatter && systemctl daemon-reload && gpurig serve stop")
    assert rig.run("nft list ruleset") == ""

    serve(rig, rig_serve_network=True, rig_gateway_enabled=False).succeeded()
    assert knock(rig)[0] == "200"


@pytest.mark.extended
def test_an_upgrade_keeps_the_endpoint_whichever_role_comes_first(rigs):
    for tags in (["serve", "gateway"], ["gateway", "serve"]):
        rig = rigs.released()
        until(rig, "gpurig status")
        assert knock(rig) == ["200"]
        for tag in tags:
            rig.play("site.yml", RELEASE_SETTINGS, ["--tags", tag]).succeeded()
            assert gateway_status(rig, KEY) == 200
        assert knock(rig) == SHUT
        rig.remove()


@pytest.mark.extended
def test_p2p_that_first_works_at_a_boot_and_corrupts_never_reaches_a_client(rigs):
    rig = rigs.provisioned({"p2p": [{"fault": "corrupt"}]})
    rig.run("gpurig prove --again")
    first = serve(rig, rig_serve_model=MODEL, rig_serve_tensor_parallel=3).succeeded()
    assert first.report["serving"]["instances"][0]["rung"] == "off"

    rig.run("echo p2p_corrupt_under_load > /etc/lab-backend-faults && cat > /srv/client.py", EARLY_CLIENT)
    unit = "[Service]\nExecStart=python3 /srv/client.py\n[Install]\nWantedBy=multi-user.target\n"
    rig.run("cat > /etc/systemd/system/client.service && systemctl enable client", unit)
    rig.install_kernel("next")
    rig.reboot({"p2p": []})
    until(rig, "test -s /run/heard")
    assert "Starting vllm with P2P over PCIe" in rig.run(f"journalctl -b -u {SERVER}")
    assert all("Wednesday" in json.loads(line) for line in rig.run("cat /run/heard").splitlines())

    assert "server_wrong_answer" in status(rig)
    assert 'code="server_wrong_answer",severity="warning"' in rig.run("gpurig watch; cat /run/gpurig/gpurig.prom")
    assert "passed with P2P off" in rig.play("playbooks/doctor.yml").findings["server_wrong_answer"]["evidence"]
    again = serve(rig, rig_serve_model=MODEL, rig_serve_tensor_parallel=3).succeeded()
    assert (again.changed, "server_wrong_answer" in again.output) == (0, True)


@pytest.mark.extended
def test_the_watchdog_takes_out_a_server_whose_answers_go_bad(rigs):
    rig = rigs.provisioned()
    model = rig.run("find /var/lib/gpurig/models -name '*.gguf'").strip()
    copy_up = f"cp -p {model} /srv/sound && cp -p /srv/sound {model}"  # out of the container's read-only layer
    restart = f"systemctl restart {SERVER} && systemctl start {CHECK}"
    rig.run(f"systemctl stop gpurig-watch.timer && rm -f /run/gpurig/watchdog.json && {copy_up} && {restart}")
    # The weights are mapped from the file, so this spoils them under the running server, as failing memory would.
    rig.run(f"dd if=/dev/zero of={model} bs=1M seek=8 count=100 conv=notrunc")
    rig.run("gpurig watch")
    assert gateway_status(rig) == 502
    until(rig, "gpurig status | grep -q 'stopped for a wrong answer'")
    assert gateway_status(rig) == 502
    assert 'code="server_wrong_answer",severity="error"' in rig.run("gpurig watch; cat /run/gpurig/gpurig.prom")

    rig.run(f"cp -p /srv/sound {model} && gpurig serve start && systemctl start {CHECK} && gpurig serve retry")
    assert "Paris" in ask(rig, QUESTION)
    assert "server_wrong_answer" not in status(rig)


@pytest.mark.extended
def test_on_debian_13_a_killed_server_is_checked_and_let_in_again(rigs):
    """Its systemd restarts a unit in another way than Debian 12's."""
    rig = rigs.bare(debian=13)
    rig.play("site.yml", {"rig_serve_context": 512, "rig_monitor": False}).succeeded()
    assert knock(rig) == SHUT
    rig.run(f"systemctl kill --kill-whom=main --signal=KILL {SERVER}")
    until(rig, "gpurig status | grep -q 'keeps failing'")
    assert gateway_status(rig) == 502
    until(rig, "gpurig status")
    assert "Paris" in ask(rig, QUESTION)
