"""What the scenarios on other distributions' programs share."""

from lab import distros
from lab.distros.packages import DRIVER as STOCK


def look_alike(rigs, distribution):
    """A rig with no driver yet."""
    original, _ = rigs.template(distribution, lambda rig: distros.turn_into(rig, distribution), debian=13)
    return rigs.clone(original)


def provision(rig, **settings):
    """The driver, iommu=pt and the reboot."""
    return rig.play("site.yml", {"rig_serve_backend": "none", **settings}, ["--tags", "driver,platform"])


def driver_of(rig):
    """`patched`, `stock` or `none`, if the cards agree."""
    banner = rig.run("cat /proc/driver/nvidia/version 2>/dev/null || true")
    if not banner:
        return "none"
    assert rig.run("nvidia-smi -L").count("GPU ") == 4
    assert "gpurig@p2p-" in banner or STOCK in banner
    return "stock" if STOCK in banner else "patched"


def passes_through(rig):
    return "iommu=pt" in rig.run("cat /proc/cmdline").split()


def blocks_nouveau(rig, image):
    """Whether gpurig's blacklist is in this initramfs or unified kernel image, which loads nouveau without it."""
    unwrap = f"objcopy --dump-section .initrd=/tmp/initrd {image} /tmp/copy || cp {image} /tmp/initrd"
    listing = rig.run(f"{unwrap}; if command -v lsinitrd; then lsinitrd /tmp/initrd; else lsinitcpio /tmp/initrd; fi")
    assert "modprobe.d" in listing
    return "etc/modprobe.d/gpurig-driver.conf" in listing
