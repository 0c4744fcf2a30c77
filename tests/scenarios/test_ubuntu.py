"""Real apt with Ubuntu's driver and kernel packages in look-alikes; and Ubuntu 26.04's sudo, coreutils and dracut."""

import pytest
from lab import distros
from lab.distros.packages import UBUNTU_KERNELS

from tests.support.distributions import STOCK, blocks_nouveau, driver_of, look_alike, passes_through, provision
from tests.support.faults import said

pytestmark = pytest.mark.extended

FIRST, NEXT = UBUNTU_KERNELS
APT = "DEBIAN_FRONTEND=noninteractive apt-get --yes --no-install-recommends"
PREBUILT = f"nvidia-driver-535 linux-modules-nvidia-535-generic={FIRST.replace('-generic', '.1')}"
PACKAGES = "dpkg-query -W -f '${Package} ${Version} ${db:Status-Abbrev}\\n' | grep ' .i $'; apt-mark showauto"


def with_driver(rigs, packages):
    rig = look_alike(rigs, "ubuntu")
    rig.run(f"{APT} install {packages}")
    rig.reboot()
    assert driver_of(rig) == "stock"
    return rig


def test_a_takeover_that_would_make_apt_install_another_branch_is_refused_before_any_change(rigs):
    rig = with_driver(rigs, f"{PREBUILT} nvidia-cuda-toolkit")
    assert "Inst libnvidia-compute-5" in rig.run("apt-get --simulate purge libnvidia-compute-535")
    everything = f"{PACKAGES}; find /etc /boot /usr/lib/modules -type f -printf '%p %T@\\n' | sort"
    before = rig.run(everything)

    kept, asked = provision(rig).succeeded(), provision(rig, rig_driver_release="patched")

    assert kept.changed == 0
    assert "nvidia-cuda-toolkit" in kept.findings["driver_kept"]["remedy"]
    assert asked.rc != 0
    assert "nvidia-cuda-toolkit" in said(asked)
    assert rig.run(everything) == before


def test_takeover_from_prebuilt_modules_and_back_loses_no_kernel_and_leaves_docker_working(rigs):
    rig = with_driver(rigs, f"{PREBUILT} cuda-toolkit-12-8 nvidia-container-toolkit")
    rig.run("nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml")
    before, owners_cdi = set(rig.run(PACKAGES).splitlines()), rig.run("cat /etc/cdi/nvidia.yaml")

    provision(rig).succeeded()

    assert driver_of(rig) == "patched"
    nvidias = rig.run("dpkg-query -W -f '${db:Status-Abbrev}${Package}\\n' '*nvidia*' '*cuda*' | sed -n 's/^ii //p'")
    assert nvidias.split() == ["cuda-toolkit-12-8", "libnvidia-container1", "nvidia-container-toolkit"]
    assert "Remv" not in rig.run("apt-get --simulate autoremove")
    assert rig.host.run(f"{APT} install nvidia-cuda-toolkit").rc != 0
    assert rig.host.file(rig.run("sed -n 's/.*hostPath: //p' /run/cdi/nvidia.yaml").strip()).exists
    assert provision(rig).succeeded().changed == 0

    rig.run("mv /srv/repository /srv/offline; apt-get clean")
    rig.play("playbooks/rollback.yml").succeeded()

    assert driver_of(rig) == "stock"
    assert before <= set(rig.run(PACKAGES).splitlines())
    assert rig.run("cat /etc/cdi/nvidia.yaml /run/cdi/* 2>/dev/null || true") == owners_cdi
    assert STOCK in owners_cdi


def test_uninstall_after_a_kernel_update_brings_the_prebuilt_modules_of_the_new_kernel(rigs):
    rig = with_driver(rigs, f"{PREBUILT} nvidia-container-toolkit")
    provision(rig).succeeded()
    rig.run(f"nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml; {APT} install linux-image-generic")
    rig.reboot()
    assert (rig.run("uname -r").strip(), driver_of(rig)) == (NEXT, "patched")
    # As after one more update, when apt no longer guards the old kernel.
    rig.run(f"{APT} -o APT::Protect-Kernels=false autoremove")

    result = rig.play("playbooks/uninstall.yml").succeeded()

    assert (rig.run("uname -r").strip(), driver_of(rig)) == (NEXT, "stock")
    assert all(rig.host.file(f"/boot/vmlinuz-{kernel}").exists for kernel in UBUNTU_KERNELS)
    assert "nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml" in said(result)


def test_takeover_from_the_open_server_branch_with_dracut_and_systemd_boot(rigs):
    rig = look_alike(rigs, "ubuntu")
    distros.run_script(rig, "dracut")
    distros.run_script(rig, "systemd-boot", "/efi")
    rig.run(f"{APT} install linux-headers-{FIRST} nvidia-driver-535-server-open")
    rig.run(f"kernel-install add {FIRST} /boot/vmlinuz-{FIRST} /boot/initrd.img-{FIRST}")
    rig.run("sed -i '/^options/s/$/ pci=realloc/' /efi/loader/entries/*.conf")
    rig.reboot()
    assert driver_of(rig) == "stock"
    booted = f"/efi/*/{FIRST}/initrd.img-{FIRST}"

    provision(rig).succeeded()

    assert (driver_of(rig), passes_through(rig), blocks_nouveau(rig, booted)) == ("patched", True, True)
    assert "pci=realloc" in rig.run("cat /proc/cmdline")

    rig.play("playbooks/uninstall.yml").succeeded()

    assert (driver_of(rig), passes_through(rig), blocks_nouveau(rig, booted)) == ("stock", False, False)


def test_sudo_rs_and_rust_coreutils_see_a_rig_through_to_an_uninstall_that_leaves_the_owners_packages(rigs):
    rig = rigs.bare(debian=13)
    distros.run_script(rig, "sudo-rs", "secret")
    assert "sudo-rs" in rig.run("sudo --version 2>&1")
    assert "GNU" not in rig.run("for name in cp rm sync rmdir; do $name --version; done")
    owner = {"ansible_user": "owner", "ansible_become_password": "secret"}

    for password, cause in (("wrong", "Incorrect sudo password"), ("", "Missing sudo password")):
        assert cause in said(rig.play("playbooks/doctor.yml", {**owner, "ansible_become_password": password}, ["-b"]))
    result = rig.play("site.yml", owner).succeeded()

    assert driver_of(rig) == "patched"
    assert "Paris" in result.report["serving"]["answer"]
    assert "Remv" not in rig.run("apt-get --simulate autoremove")

    rig.run(f"{APT} install git gcc")
    result = rig.play("playbooks/uninstall.yml", owner).succeeded()

    assert rig.run("ls /var/lib/gpurig; ls -d /opt/gpurig /etc/gpurig 2>/dev/null || true").split() == ["models"]
    left = [name for name in ("git", "gcc", "dkms", "nginx", "g++") if rig.host.package(name).is_installed]
    assert left == ["git", "gcc"]
    assert "git" in said(result).partition("packages stay")[2]
