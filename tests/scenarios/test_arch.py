"""Real pacman and ukify, with look-alikes of Arch's packages and a stand-in for mkinitcpio."""

import pytest

from tests.support.distributions import blocks_nouveau, driver_of, look_alike, passes_through, provision

pytestmark = pytest.mark.extended

IMAGE = "/boot/EFI/Linux/arch-linux.efi"
PACKAGES = "pacman -Qe | sed 's/$/ explicit/'; pacman -Qd || true"


def test_install_rebuilds_the_unified_kernel_image_and_uninstall_leaves_what_the_owner_asked_for(rigs):
    rig = look_alike(rigs, "arch")
    before = set(rig.run("pacman -Qq").split())

    provision(rig).succeeded()

    assert (driver_of(rig), passes_through(rig), blocks_nouveau(rig, IMAGE)) == ("patched", True, True)
    assert "gpurig manages the NVIDIA driver" in rig.host.run("pacman -S --noconfirm opencl-nvidia").stdout
    assert rig.run("pacman -Qdtq || true") == ""
    rig.run("pacman -S --noconfirm --needed git; pacman -Syu --noconfirm extra/gcc")
    assert provision(rig).succeeded().changed == 0

    rig.play("playbooks/uninstall.yml").succeeded()

    assert (driver_of(rig), passes_through(rig), blocks_nouveau(rig, IMAGE)) == ("none", False, False)
    assert set(rig.run("pacman -Qq").split()) == before | {"git", "gcc"}


def test_takeover_waits_for_what_needs_the_driver_and_is_rolled_back_without_the_network(rigs):
    rig = look_alike(rigs, "arch")
    rig.run("pacman -S --noconfirm nvidia-open cuda; rm -f /var/cache/pacman/pkg/nvidia-utils-*")
    rig.reboot()

    assert "cuda" in provision(rig).succeeded().findings["driver_kept"]["remedy"]
    assert driver_of(rig) == "stock"

    rig.run("pacman -R --noconfirm cuda")
    before = set(rig.run(PACKAGES).splitlines())
    provision(rig).succeeded()

    assert driver_of(rig) == "patched"
    assert "nvidia" not in rig.run("pacman -Qq")
    assert rig.run("pacman -Qdtq || true") == ""

    rig.run("mv /srv/repository /srv/offline; rm -r /var/cache/pacman/pkg/*")
    rig.play("playbooks/rollback.yml").succeeded()

    assert driver_of(rig) == "stock"
    assert before <= set(rig.run(PACKAGES).splitlines())
