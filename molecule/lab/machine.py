"""A rig once it has booted: its description, and what the kernel and the driver made of it."""

import uuid
from dataclasses import dataclass, field
from functools import cached_property

from .hardware.pci import Function, enumerate_cards
from .spec import GpuSpec, RigSpec

MIB = 1 << 20
SMALL_BAR_MIB = 256
TURING = (7, 5)
AMPERE = (8, 0)


@dataclass(frozen=True)
class LoadedDriver:
    banner: str  # the line in nvidia.ko that /proc/driver/nvidia/version shows
    version: str
    patched: bool
    srcversion: str
    options: dict[str, str] = field(default_factory=dict)
    uvm_options: dict[str, str] = field(default_factory=dict)

    @property
    def open_modules(self) -> bool:
        return "Open Kernel Module" in self.banner

    @property
    def resizes_bar(self) -> bool:
        """The patch changes this option's default."""
        return self.options.get("NVreg_EnableResizableBar", str(int(self.patched))) == "1"


@dataclass(frozen=True)
class Boot:
    kernel: str
    cmdline: str
    driver: LoadedDriver | None = None
    nouveau: bool = False  # it took the cards first
    certificates: tuple[bytes, ...] = ()  # enrolled for Secure Boot
    log: tuple[str, ...] = ()
    systemd_boot: bool = False


@dataclass(frozen=True)
class Card:
    position: int  # in the description
    spec: GpuSpec
    function: Function
    kernel_driver: str | None
    bar1_mib: int
    largest_bar_mib: int

    @property
    def address(self) -> str:
        return self.function.address

    @property
    def uuid(self) -> str:
        return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{self.spec.card} {self.position}')}"

    @property
    def name(self) -> str:
        return f"NVIDIA GeForce {self.spec.model.name}"

    @property
    def generation(self) -> int:
        """Of the whole path, under load."""
        return min(hop.max_generation for hop in self.function.path)

    @property
    def width(self) -> int:
        return min(hop.width for hop in self.function.path)


@dataclass(frozen=True)
class Machine:
    spec: RigSpec
    boot: Boot

    @cached_property
    def cards(self) -> tuple[Card, ...]:
        functions = enumerate_cards(self.spec)
        return tuple(self._card(position, gpu, functions[position]) for position, gpu in enumerate(self.spec.gpus))

    @property
    def driven(self) -> tuple[Card, ...]:
        """The cards that NVIDIA's driver has, as NVML numbers them."""
        return tuple(sorted((card for card in self.cards if card.kernel_driver == "nvidia"), key=lambda c: c.address))

    @property
    def iommu_domain(self) -> str | None:
        """None when the IOMMU is off."""
        words = set(self.boot.cmdline.split())
        if not self.spec.iommu or words & {"iommu=off", "amd_iommu=off", "intel_iommu=off"}:
            return None
        return "identity" if words & {"iommu=pt", "iommu.passthrough=1"} else "DMA-FQ"

    def nvlink_peer(self, card: Card) -> Card | None:
        """Either end may name the bridge."""
        ends = (peer for peer in self.driven if card.spec.nvlink == peer.position or peer.spec.nvlink == card.position)
        return next(ends, None)

    def p2p_status(self, card: Card, peer: Card) -> str:
        """What the driver claims. The patch says OK whether or not transfers work."""
        capability = card.spec.model.compute_capability
        if self.nvlink_peer(card) is peer:
            return "OK"
        if capability != peer.spec.model.compute_capability:
            return "NS"
        return "OK" if self.boot.driver and self.boot.driver.patched and capability >= AMPERE else "CNS"

    def _card(self, position: int, gpu: GpuSpec, function: Function) -> Card:
        kernel_driver = self._kernel_driver(gpu)
        largest = SMALL_BAR_MIB if gpu.rebar == "missing" else gpu.model.largest_bar_mib
        resized = kernel_driver == "nvidia" and self.boot.driver and self.boot.driver.resizes_bar
        large = gpu.rebar == "enabled" or (gpu.rebar == "resizable" and resized)
        return Card(position, gpu, function, kernel_driver, largest if large else SMALL_BAR_MIB, largest)

    def _kernel_driver(self, gpu: GpuSpec) -> str | None:
        driver = self.boot.driver
        if gpu.vfio:
            return "vfio-pci"
        if self.boot.nouveau:
            return "nouveau"
        if driver and (gpu.model.compute_capability >= TURING or not driver.open_modules):
            return "nvidia"
        return None
