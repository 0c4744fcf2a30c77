"""A rig boots, with a driver, whatever a kernel update does to the driver's build."""

import pytest
from lab.driver_files import ADAPTED
from lab.image import KERNELS
from lab.packaged import VERSION as PACKAGED

from tests.scenarios.test_driver import DEFAULT, is_ours, play, works
from tests.support.faults import said
from tests.support.past import play_first_release

pytestmark = pytest.mark.extended

FIRST, NEXT, BREAKING = KERNELS.values()
NAMED = {"rig_driver_release": f"{DEFAULT}-p2p"}


def upgrade(rig, kernel):
    """As unattended-upgrades does. It must succeed."""
    packages = f"linux-image-{kernel} linux-headers-{kernel}"
    rig.run(f"apt-get install --yes {packages} && apt-mark auto {packages}")


def booted_kernel(rig):
    rig.reboot()
    return rig.run("uname -r").strip()


def assert_all_kernels_are_whole(rig):
    assert rig.run("dpkg --audit") == ""
    assert rig.run("ls /boot/initrd.img-*").replace("initrd.img", "vmlinuz") == rig.run("ls /boot/vmlinuz-*")


def test_with_no_run_the_last_good_kernel_boots_and_stays_until_the_new_one_has_a_driver(rigs):
    rig = rigs.provisioned()
    rig.run("apt-mark hold pciutils")
    upgrade(rig, NEXT)
    upgrade(rig, BREAKING)

    assert_all_kernels_are_whole(rig)
    assert NEXT not in rig.run("apt-get --simulate autoremove")
    assert booted_kernel(rig) == NEXT
    rig.run(f"apt-get purge --yes linux-image-{FIRST}")
    assert booted_kernel(rig) == NEXT
    assert works(rig, DEFAULT)
    assert f"Kernel {NEXT} still has a driver, and stays the default" in " ".join(
        rig.host.run("gpurig status").stdout.split()
    )

    result = play(rig, **NAMED).succeeded()
    assert (result.changed, result.findings["driver_build_failed"]["severity"]) == (0, "warning")

    play(rig, rig_driver_release="auto").succeeded()
    assert rig.run("uname -r").strip() == BREAKING
    assert is_ours(rig, ADAPTED)
    assert NEXT.replace(".", "[.]") not in rig.run("apt-config dump")
    assert rig.run("apt-mark showhold").split() == ["pciutils"]


def test_a_kernel_that_arrives_before_its_headers_becomes_the_default_with_them_unless_the_owner_chose(rigs):
    rig = rigs.provisioned()
    rig.run(f"apt-get install --yes linux-image-{NEXT}")
    assert booted_kernel(rig) == FIRST

    rig.run("echo 'GRUB_DEFAULT=saved' >/etc/default/grub.d/mine.cfg; update-grub")
    assert 'set default="${saved_entry}"' in rig.run("cat /boot/grub/grub.cfg")
    rig.run("echo 'GRUB_DISABLE_SUBMENU=y' >/etc/default/grub.d/mine.cfg; update-grub")
    assert booted_kernel(rig) == FIRST

    rig.run(f"apt-get install --yes linux-headers-{NEXT}")
    assert booted_kernel(rig) == NEXT
    assert works(rig, DEFAULT)


def test_a_rollback_to_a_release_that_the_newest_kernel_breaks_holds_and_is_not_undone(rigs):
    rig = rigs.provisioned()
    play(rig, rig_driver_release=f"{ADAPTED}-p2p").succeeded()
    upgrade(rig, BREAKING)

    rig.play("playbooks/rollback.yml").succeeded()

    assert rig.run("uname -r").strip() == FIRST
    assert is_ours(rig)
    assert play(rig, rig_driver_release="auto").succeeded().changed == 0


@pytest.fixture
def half_installed(rigs):
    """The first release took over from a packaged driver. Then a kernel failed to install, and the menu was remade."""

    def prepare(rig):
        rig.install_stock_driver("packages")
        play_first_release(rig, extra_vars={"rig_serve_backend": "none"}).succeeded()
        rig.install_kernel("breaking")
        return rig.run("dpkg --audit; ls /boot; grep -m 1 vmlinuz /boot/grub/grub.cfg")

    original, state = rigs.template("half-installed", prepare)
    assert "half configured" in state
    assert f"initrd.img-{BREAKING}" not in state
    assert BREAKING in state.splitlines()[-1]
    rig = rigs.clone(original)
    rig.reboot(kernel=FIRST)
    return rig


def test_a_run_mends_a_rig_that_the_first_release_left_unbootable(half_installed):
    rig = half_installed
    result = play(rig, **NAMED).succeeded()

    assert f"the default entry stays on kernel {FIRST}" in said(result)
    assert_all_kernels_are_whole(rig)
    assert booted_kernel(rig) == FIRST
    assert is_ours(rig)
    assert play(rig, **NAMED).succeeded().changed == 0


def test_so_does_a_rollback_to_packages_that_do_not_compile_for_that_kernel_either(half_installed):
    rig = half_installed
    rig.play("playbooks/rollback.yml").succeeded()

    assert_all_kernels_are_whole(rig)
    assert rig.run("uname -r").strip() == FIRST
    assert works(rig, PACKAGED)


def test_so_does_an_uninstall_which_leaves_no_hook_and_names_the_kernel_with_no_driver(half_installed):
    rig = half_installed
    result = rig.play("playbooks/uninstall.yml", {"rig_reboot": "never"}).succeeded()

    assert_all_kernels_are_whole(rig)
    assert f"kernel {BREAKING} has no NVIDIA driver" in said(result)
    assert rig.run("find /etc /boot -iname '*gpurig*' -o -name no-autoinstall") == ""
    assert 'set default="0"' in rig.run("cat /boot/grub/grub.cfg")
    rig.reboot(kernel=FIRST)
    assert works(rig, PACKAGED)
