"""Real dnf 4, rpm, dracut, kernel-install and ukify, with look-alikes of Fedora's and RPM Fusion's packages."""

import pytest
from lab.distros.packages import FEDORA_KERNELS

from tests.support.distributions import blocks_nouveau, driver_of, look_alike, passes_through, provision
from tests.support.faults import said

pytestmark = pytest.mark.extended

FIRST, NEXT = FEDORA_KERNELS
PACKAGES = "dnf -q repoquery --installed --qf '%{name}-%{version} %{reason}' | sort"
VMLINUZ = f"/usr/lib/modules/{FIRST}/vmlinuz"
UNIFIED = {
    "kernel-install": "printf 'layout=uki\\nuki_generator=ukify\\n' >>/etc/kernel/install.conf; "
    f"kernel-install add {FIRST} {VMLINUZ}",
    "dracut": 'echo "kernel_cmdline=\\"$(cat /etc/kernel/cmdline)\\"" >/etc/dracut.conf.d/mine.conf; '
    f"dracut --uefi /boot/efi/EFI/Linux/linux-{FIRST}-$(cat /etc/machine-id).efi {FIRST}",
}


def test_install_brings_no_half_of_a_kernel_and_uninstall_leaves_what_the_owner_asked_for(rigs):
    rig = look_alike(rigs, "fedora")
    before, initrd = set(rig.run("rpm -qa").split()), f"/boot/efi/*/{FIRST}/initrd"
    assert NEXT.removesuffix(".x86_64") in rig.host.run("dnf --assumeno install dkms | grep kernel-core").stdout

    provision(rig).succeeded()

    assert (driver_of(rig), passes_through(rig), blocks_nouveau(rig, initrd)) == ("patched", True, True)
    assert rig.run("rpm -q kernel-core").split() == [f"kernel-core-{FIRST}"]
    assert rig.host.run("dnf -y install akmod-nvidia").rc != 0
    rig.run("dnf -y autoremove; dnf -y install git gcc")
    assert provision(rig).succeeded().changed == 0

    rig.play("playbooks/uninstall.yml").succeeded()

    assert (driver_of(rig), passes_through(rig), blocks_nouveau(rig, initrd)) == ("none", False, False)
    assert set(rig.run("rpm -qa").split()) == before | set(rig.run("rpm -q git gcc").split())
    assert rig.run("cat /etc/dnf/dnf.conf") == "[main]\n"


def test_a_kernel_whose_headers_have_left_the_repository_is_told_to_update(rigs):
    rig = look_alike(rigs, "fedora")
    rig.run(f"cd /srv/repository; rm -r repodata */kernel-*{FIRST}.rpm; createrepo_c .; dnf clean all")
    before = rig.run(PACKAGES)

    assert "Archives drop the headers of old kernels. Run `sudo dnf upgrade`" in said(provision(rig))
    assert rig.run(PACKAGES) == before


def test_takeover_from_rpm_fusion_waits_for_what_needs_it_and_is_rolled_back_without_the_network(rigs):
    rig = look_alike(rigs, "fedora")
    rig.run(f"dnf -y install kernel-devel-matched-{FIRST} akmod-nvidia xorg-x11-drv-nvidia-cuda my-cuda-app")
    rig.run("dnf -y mark remove kernel-devel-matched; dnf -y install /var/cache/akmods/*.rpm")
    rig.reboot()

    assert "my-cuda-app" in provision(rig).succeeded().findings["driver_kept"]["remedy"]
    assert driver_of(rig) == "stock"

    rig.run("rpm --erase my-cuda-app")
    before = {line for line in rig.run(PACKAGES).splitlines() if not line.startswith("kmod-nvidia")}
    provision(rig).succeeded()

    assert driver_of(rig) == "patched"
    assert "nvidia" not in rig.run("rpm -qa")
    assert rig.run("dnf -q repoquery --unneeded") == ""

    rig.run("mv /srv/repository /srv/offline")
    rig.play("playbooks/rollback.yml").succeeded()

    assert driver_of(rig) == "stock"
    assert before <= set(rig.run(PACKAGES).splitlines())


@pytest.mark.parametrize("maker", UNIFIED)
def test_a_unified_kernel_image_gets_the_blacklist_and_iommu_pt_and_loses_them_again(rigs, maker):
    rig, image = look_alike(rigs, "fedora"), "/boot/efi/EFI/Linux/*.efi"
    rig.run(f"set -e; rm -r /boot/efi/loader/entries/* /boot/efi/*/{FIRST}; {UNIFIED[maker]}")
    rig.reboot()
    cmdline = rig.run("cat /proc/cmdline")

    provision(rig).succeeded()

    assert (driver_of(rig), passes_through(rig), blocks_nouveau(rig, image)) == ("patched", True, True)
    assert provision(rig).succeeded().changed == 0

    rig.play("playbooks/uninstall.yml").succeeded()

    assert not blocks_nouveau(rig, image)
    assert rig.run("cat /proc/cmdline") == cmdline
