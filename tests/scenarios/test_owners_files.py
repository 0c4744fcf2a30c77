"""Nothing that is the owner's is changed or removed, whatever it is called and wherever it lies."""

import re
import shlex

import pytest
from lab.mirrors.models import GGUF_MODEL, MODEL

from tests.support.faults import said
from tests.support.past import (
    KEY,
    RELEASE_SETTINGS,
    play_first_release,
    set_inventory,
    status_of_request,
    tighten_umask,
)

pytestmark = pytest.mark.extended

BESIDE = (
    "/opt/gpurig/inventories/local.yml",
    "/opt/gpurig/backends/my-build/llama-server",
    "/etc/gpurig/notes.txt",
    "/etc/gpurig/gateway/my-certificate.pem",
    "/var/lib/gpurig/models.old/x.gguf",
    "/var/lib/gpurig/models/mine.gguf",
    "/var/lib/gpurig/driver/builds/mine/nvidia.ko",
    "/var/lib/gpurig/driver/installers/mine.run",
    "/var/cache/gpurig-mine/x",
    "/usr/src/gpurig-nvidia-notes/x",
    "/etc/sudoers.d/gpurig",
    "/etc/ssh/sshd_config.d/10-gpurig.conf",
    "/etc/modprobe.d/gpurig-mine.conf",
    "/etc/systemd/system/gpurig-serve@.service.d/mine.conf",
)
OWN_UNIT = """[Service]
ExecStart=/bin/sleep infinity
[Install]
WantedBy=multi-user.target
"""
# Every folder of gpurig's, down to the top of each backend, environment, build and cache.
FOLDERS = r"""
find /etc/gpurig /opt/gpurig /var/lib/gpurig /var/cache/gpurig* /usr/src/gpurig-* -type d \
    \( -regex '.*/\(uv\|python\)/[^/]*-[^/]*' -prune -o -exec test -e {}/.gpurig-seal \; -print -prune -o -print \)
"""
DISK = r"""
find / -xdev \( -path /proc -o -path /sys -o -path /dev -o -path /run -o -path /tmp \) -prune -o \
    -printf '%p\t%y %m %u %g %l\n'
echo
find / -xdev \( -path /proc -o -path /sys -o -path /dev -o -path /run -o -path /tmp \) -prune -o -type f -print0 |
    xargs -0 cksum
"""
MAY_DIFFER = {
    "the models": r"/var/lib/gpurig/models/",
    "logs": r"/var/log/",
    "the package manager's lists and caches": r"/var/(lib/(apt|dpkg)|cache/(apt|debconf|ldconfig))/",
    "systemd's own state": r"/var/lib/systemd/|/var/tmp/systemd-private",
    "the backups that useradd keeps": r"/etc/(passwd|shadow|group|gshadow)-$",
    "the initramfs, made again": r"/boot/initrd\.img-|/var/lib/initramfs-tools/",
    "what the scripts of dkms and nginx leave": r"/var/lib/dkms(/mok\.(key|pub))?$|/var/www(/html(/index.nginx.*)?)?$",
    "an empty folder from NVIDIA's installer": r"/usr/lib/firmware$",
    "Ansible's own folder": r"/root/\.ansible",
}


def plant(rig, paths):
    """Each a comment, which every program that reads such a folder accepts."""
    rig.run("; ".join(f"mkdir -p $(dirname {path}) && echo '# mine' >{path}" for path in map(shlex.quote, paths)))
    return list(paths)


def plant_beside(rig):
    rig.run("cat >/etc/systemd/system/gpurig-webui.service && systemctl enable --now gpurig-webui", stdin=OWN_UNIT)
    return plant(rig, BESIDE)


def plant_inside(rig):
    return plant(rig, [f"{folder}/the-owners" for folder in rig.run(FOLDERS).split()])


def disk(rig):
    entries, _, sums = rig.run(DISK).partition("\n\n")
    content = {path: f"{crc} {size}" for crc, size, path in (line.split(" ", 2) for line in sums.splitlines())}
    rows = (line.split("\t") for line in entries.splitlines())
    return {path: f"{facts} {content.get(path, '')}" for path, facts in rows}


def assert_all_stay_and_are_named(rig, planted, result):
    assert rig.run(f"cat {shlex.join(planted)}") == "# mine\n" * len(planted)
    assert rig.run("systemctl is-active gpurig-webui; systemctl is-enabled gpurig-webui") == "active\nenabled\n"
    line = next(line for line in result.report["summary"] if "did not make" in line)
    named = (*line.partition("make them: ")[2].split(", "), "/var/lib/gpurig/models")
    assert [path for path in planted if not any(f"{path}/".startswith(f"{name}/") for name in named)] == []


def test_after_every_playbook_and_an_uninstall_under_a_strict_umask_the_disk_is_as_it_was(rigs):
    rig = rigs.bare()
    tighten_umask(rig)
    rig.run("useradd --create-home --groups sudo gpurig")
    beside = plant_beside(rig)
    before = disk(rig)

    rig.play(extra_vars={"rig_gateway_key": KEY, "rig_gateway_tls": True, "rig_serve_context": 512}).succeeded()
    assert set(rig.run("ps -o user:20= -C llama-server").split()) == {"gpurig-serve"}
    inside = plant_inside(rig)
    small = {"rig_tune_users": 2, "rig_tune_prompt_words": 8, "rig_tune_reply_tokens": 4, "rig_tune_repeats": 2}
    rig.play("playbooks/tune.yml", {**small, "rig_gpus": [0], "rig_tune_power_limits": "off"}).succeeded()
    # Two more drivers and two more backends, so that the first of each is pruned.
    for release, backend in (
        ("610.57.04-p2p-v3", {"rig_serve_model": MODEL}),
        ("stock", {"rig_serve_backend": "ollama"}),
    ):
        rig.play(extra_vars={"rig_driver_release": release, **backend}).succeeded()
    for name in ("doctor", "plan", "rollback"):
        rig.play(f"playbooks/{name}.yml").succeeded()
    result = rig.play("playbooks/uninstall.yml").succeeded()

    assert_all_stay_and_are_named(rig, beside + inside, result)
    after = disk(rig)
    owners = {path[: match.start()] for path in inside for match in re.finditer("/|$", path)}
    differing = (path for path in {*before, *after} if before.get(path) != after.get(path))
    unexplained = (path for path in differing if not re.match("|".join(MAY_DIFFER.values()), path))
    wrong = sorted(path for path in unexplained if path in before or path not in owners)
    assert not wrong, "\n".join(f"{path}: {before.get(path)}, now {after.get(path)}" for path in wrong)
    assert rig.play("playbooks/uninstall.yml").succeeded().changed == 0


def test_a_rig_of_the_first_release_goes_on_as_it_was_and_is_then_uninstalled_around_the_owners_files(rigs):
    rig = rigs.released()
    planted = plant_beside(rig) + plant_inside(rig)
    state = "find /var/lib/gpurig/models -type f -printf '%p %T@\\n' | sort; cat /proc/sys/kernel/random/boot_id"
    before = rig.run(state)

    plain = rig.play().succeeded()

    assert (plain.report["plan"]["model"], rig.run(state)) == (GGUF_MODEL, before)
    assert (status_of_request(rig), status_of_request(rig, KEY)) == (401, 200)

    result = rig.play("playbooks/uninstall.yml").succeeded()

    assert_all_stay_and_are_named(rig, planted, result)
    left = rig.run("find /etc /opt /usr/local /usr/src /var/cache /var/lib -path '*gpurig*' -not -type d").split()
    assert [path for path in left if path not in planted and not re.search("gpurig/models/|webui", path)] == []
    assert "gpurig" not in rig.run("cat /etc/passwd /etc/group")


def test_a_rig_of_the_first_release_is_uninstalled_with_no_run_in_between(rigs):
    rig = rigs.released()
    rig.play("playbooks/uninstall.yml").succeeded()
    left = rig.run("find /etc /opt /usr/local /usr/src /var/cache /var/lib -name '*gpurig*' -prune; ls /var/lib/gpurig")
    assert left.split() == ["/var/lib/gpurig", "models"]


def test_one_run_mends_a_rig_that_the_first_release_left_closed_under_a_strict_umask(rigs):
    rig = rigs.bare()
    tighten_umask(rig)
    set_inventory(rig, rig_serve_start_timeout=60)
    assert play_first_release(rig, extra_vars=RELEASE_SETTINGS).rc

    assert "Paris" in rig.play().succeeded().report["serving"]["answer"]


def test_a_file_that_is_in_the_way_is_named_and_left_alone(rigs):
    rig = rigs.bare()
    unit = plant(rig, ["/etc/systemd/system/gpurig-power.service", "/etc/systemd/system/gpurig-acs.service"])

    assert f"{unit[0]} is in the way" in said(rig.play(args=["--tags", "power"]))
    rig.play("playbooks/uninstall.yml").succeeded()

    assert rig.run(f"cat {shlex.join(unit)}") == "# mine\n" * 2


@pytest.mark.parametrize("target", ["/mnt/big/models", "/mnt/big"])
def test_nothing_is_downloaded_while_the_disk_of_the_models_is_not_mounted(rigs, target):
    rig = rigs.provisioned()
    rig.run("mkdir /mnt/big && echo 'LABEL=big /mnt/big ext4 noauto 0 0' >>/etc/fstab")
    rig.run(f"mv /var/lib/gpurig/models /srv/models && ln -s {target} /var/lib/gpurig/models")

    result = rig.play()

    assert re.search(rf"/var/lib/gpurig/models .*{target}.* mount", said(result))
    assert (result.recap["failed"], result.changed, rig.run("ls -A /mnt/big")) == (1, 0, "")
