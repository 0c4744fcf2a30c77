"""The names and dependencies of each distribution's packages, as far as they bear on the driver and the kernel.

They follow Ubuntu's nvidia-graphics-drivers and linux-restricted-modules, Fedora's kernel and dkms, RPM Fusion's
xorg-x11-drv-nvidia, and Arch's nvidia-utils. The kernel releases and the driver's version are the lab's own choice.
"""

from collections.abc import Iterator
from dataclasses import dataclass

DRIVER = "535.261.03"
# The installed kernel, and the update that waits in the repository.
UBUNTU_KERNELS = ("6.8.0-45-generic", "6.8.0-47-generic")
FEDORA_KERNELS = ("6.17.1-300.fc43.x86_64", "6.17.7-300.fc43.x86_64")
ARCH_KERNEL = "6.17.1-arch1-1"

_LIBRARIES = ("libcuda1", "libnvidia-ml1")
_PROGRAMS = ("nvidia-smi", "nvidia-persistenced", "nvidia-modprobe")
_KERNEL_HOOKS = "run-parts --exit-on-error --arg={0} --arg=/boot/vmlinuz-{0} /etc/kernel/{1}.d"


@dataclass(frozen=True)
class Package:
    name: str
    version: str = "1-1"
    depends: tuple[str, ...] = ()
    provides: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()  # its files: folders that guest/parts.sh makes
    after_install: str = ""
    before_removal: str = ""
    after_removal: str = ""


def ubuntu() -> Iterator[Package]:
    for branch, version in (("535", DRIVER), ("535-server", DRIVER), ("580", "580.95.05")):
        yield from _ubuntu_driver(branch, f"{version}-0ubuntu1")
    for kernel in UBUNTU_KERNELS:
        yield from _ubuntu_kernel(kernel)
    compute = "libnvidia-compute-535 | libnvidia-compute-535-server"
    yield Package("libcuinj64-12.0", depends=(f"{compute} | libcuda.so.1 | libcuda1",))
    yield Package("libnvidia-ml-dev", depends=(f"{compute} | libnvidia-ml.so.1 | libnvidia-ml1",))
    yield Package("nvidia-cuda-dev", depends=("libcuinj64-12.0", "libnvidia-ml-dev"))
    yield Package("nvidia-cuda-toolkit", depends=("nvidia-cuda-dev",))
    yield Package("cuda-toolkit-12-8")  # NVIDIA's own, which needs no driver package
    yield Package("libnvidia-container1")
    yield Package("nvidia-container-toolkit", depends=("libnvidia-container1",), parts=("nvidia-ctk",))


def _ubuntu_driver(branch: str, version: str) -> Iterator[Package]:
    """Each part conflicts with the same part of every other branch."""

    def part(name: str, *depends: str, also: tuple[str, ...] = (), parts: tuple[str, ...] = ()) -> Package:
        needs = tuple(f"{other}-{branch}" for other in depends)
        return Package(f"{name}-{branch}", version, needs, (name, *also), (name,), parts, after_install="ldconfig")

    yield part("libnvidia-compute", also=tuple(f"{name} (= {version})" for name in _LIBRARIES), parts=_LIBRARIES)
    yield part("nvidia-utils", "libnvidia-compute", parts=("nvidia-smi",))
    yield part("nvidia-compute-utils", "libnvidia-compute", parts=("nvidia-persistenced",))
    yield part("nvidia-kernel-common", parts=("blacklist", "firmware-nvidia-gsp", "nvidia-modprobe"))
    yield part("libnvidia-common")
    yield part("libnvidia-gl", "libnvidia-common")
    yield part("libnvidia-decode", "libnvidia-compute")
    userspace = ("libnvidia-gl", "libnvidia-compute", "libnvidia-decode", "nvidia-compute-utils", "nvidia-utils")
    for flavour in (branch, f"{branch}-open"):
        source, common = f"nvidia-kernel-source-{flavour}", f"nvidia-kernel-common-{branch}"
        yield Package(source, version, (), ("nvidia-kernel-source",), ("nvidia-kernel-source",), ("source",))
        yield Package(
            f"nvidia-dkms-{flavour}",
            version,
            ("dkms", source, common),
            ("nvidia-dkms-kernel",),
            ("nvidia-dkms-kernel",),
            after_install=f"/usr/lib/dkms/common.postinst nvidia {DRIVER}",
            before_removal=f"dkms remove nvidia/{DRIVER} --all",
        )
        needs = (f"nvidia-dkms-{flavour}", source, common, *(f"{name}-{branch}" for name in userspace))
        yield Package(f"nvidia-driver-{flavour}", version, needs)


def _ubuntu_kernel(kernel: str) -> Iterator[Package]:
    version, image, headers = kernel.replace("-generic", ".1"), f"linux-image-{kernel}", f"linux-headers-{kernel}"
    yield Package(f"linux-modules-{kernel}", version, parts=(f"modules-{kernel}",))
    yield Package(
        image,
        version,
        (f"linux-modules-{kernel}",),
        parts=(f"boot-{kernel}",),
        after_install=f"depmod {kernel}; {_KERNEL_HOOKS.format(kernel, 'postinst')}",
        after_removal=_KERNEL_HOOKS.format(kernel, "postrm"),
    )
    yield Package(headers, version, parts=(f"headers-{kernel}",))
    yield Package("linux-image-generic", version, (image,))
    yield Package("linux-headers-generic", version, (headers,))
    # The package holds no module: its script puts them together from the objects.
    folder, modules = f"/usr/lib/modules/{kernel}/kernel/nvidia-535", f"linux-modules-nvidia-535-{kernel}"
    objects, signatures = f"linux-objects-nvidia-535-{kernel}", f"linux-signatures-nvidia-{kernel}"
    yield Package(objects, version, parts=(f"objects-{kernel}",))
    yield Package(signatures, version)
    yield Package(
        modules,
        version,
        (f"{image} | linux-image-unsigned-{kernel}", signatures, objects, "nvidia-kernel-common-535"),
        after_install=f'cd {folder}/bits; for o in *.o; do cp "$o" "../${{o%.o}}.ko"; done; depmod {kernel}',
        before_removal=f"rm -f {folder}/*.ko; depmod {kernel}",
    )
    yield Package(
        "linux-modules-nvidia-535-generic",
        version,
        (f"{modules} (= {version})", "nvidia-kernel-common-535"),
        (f"nvidia-dkms-535 (= {DRIVER}-0ubuntu1)", "nvidia-prebuilt-kernel"),
    )


def _tools(*others: str) -> Iterator[Package]:
    """Debian's builds of what a run installs, and empty packages for what the rig has already."""
    yield from (Package(name, parts=(name,)) for name in ("git", "make", "patch", "gcc"))
    yield from map(Package, ("kmod", "binutils", "openssl", *others))
    yield Package("bash", provides=("/bin/sh",))


def fedora() -> Iterator[Package]:
    yield from _tools("elfutils-libelf-devel", "dnf-plugins-core", "tar")
    yield Package("gcc-c++", depends=("gcc",), parts=("g++",))
    matched = "(kernel-devel-matched if kernel-core)"
    yield Package("dkms", depends=("gcc", "make", "patch", "kmod", matched), parts=("dkms",))
    for kernel in FEDORA_KERNELS:
        version, many = kernel.removesuffix(".x86_64"), ("installonlypkg(kernel)",)
        core, modules, devel = (f"kernel-{name} = {version}" for name in ("core", "modules", "devel"))
        yield Package("kernel", version, (core, modules), many)
        yield Package(
            "kernel-core",
            version,
            provides=many,
            parts=(f"modules-{kernel}",),
            after_install=f"kernel-install add {kernel} /usr/lib/modules/{kernel}/vmlinuz",
            before_removal=f"kernel-install remove {kernel}",
        )
        yield Package("kernel-modules", version, (core,), ("installonlypkg(kernel-module)",))
        yield Package("kernel-devel", version, provides=many, parts=(f"headers-{kernel}",))
        yield Package("kernel-devel-matched", version, (core, devel))
    version, base, kmod = f"{DRIVER}-1.fc43", "xorg-x11-drv-nvidia", ("nvidia-kmod",)
    yield Package("akmods", depends=("gcc", "make", matched))
    yield Package("akmod-nvidia", version, ("akmods", "nvidia-kmod-common", f"{base}-kmodsrc"), kmod)
    yield Package(base, version, (*kmod, f"{base}-libs"), ("nvidia-kmod-common",), parts=("blacklist",))
    yield Package(f"{base}-kmodsrc", version)
    yield Package(f"{base}-libs", version, parts=("firmware-nvidia-gsp",))
    yield Package(f"{base}-cuda-libs", version, parts=_LIBRARIES, after_install="ldconfig")
    yield Package(f"{base}-cuda", version, (*kmod, f"{base}-cuda-libs", *_PROGRAMS[1:]), parts=("nvidia-smi",))
    yield from (Package(name, version, parts=(name,)) for name in _PROGRAMS[1:])
    yield Package("my-cuda-app", depends=(f"{base}-cuda-libs",))
    # akmods builds this one on the rig, so guest/fedora.sh takes it out of the repository.
    kernel = FEDORA_KERNELS[0]
    built = (f"prebuilt-{kernel}",)
    yield Package(f"kmod-nvidia-{kernel}", version, ("nvidia-kmod-common",), kmod, (), built, f"depmod {kernel}")


def arch() -> Iterator[Package]:
    version, kernel = f"{DRIVER}-1", ARCH_KERNEL
    yield from _tools("libglvnd")
    yield Package("dkms", depends=("gcc", "make", "patch"), parts=("dkms",))
    install = f"cp /usr/lib/modules/{kernel}/vmlinuz /boot/vmlinuz-linux; depmod {kernel}; mkinitcpio --preset linux"
    yield Package("linux", "6.17.1.arch1-1", parts=(f"modules-{kernel}",), after_install=install)
    yield Package("linux-headers", "6.17.1.arch1-1", parts=(f"headers-{kernel}",))
    userspace = (*_LIBRARIES, *_PROGRAMS, "firmware-nvidia-gsp", "blacklist")
    yield Package("nvidia-utils", version, ("libglvnd",), ("vulkan-driver", "opengl-driver"), parts=userspace)
    yield Package("opencl-nvidia", version, provides=("opencl-driver",))
    yield Package("cuda", depends=("opencl-nvidia",))
    yield Package(
        "nvidia-open",
        version,
        ("linux", f"nvidia-utils={DRIVER}", "libglvnd"),
        ("NVIDIA-MODULE",),
        parts=(f"prebuilt-{kernel}",),
        after_install=f"depmod {kernel}",
        after_removal=f"depmod {kernel}",
    )
