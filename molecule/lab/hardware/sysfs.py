"""/sys: PCI devices, IOMMU groups, modules and firmware."""

import re
import struct
import uuid
from collections.abc import Mapping
from pathlib import Path

from ..host import link, write
from ..machine import Card, Machine
from . import config_space
from .models import PLATFORMS
from .pci import NVIDIA, Function

FOLDERS = ("block", "bus", "class", "dev", "devices", "firmware", "kernel", "module")
_SPEEDS = {1: "2.5", 2: "5.0", 3: "8.0", 4: "16.0", 5: "32.0"}
_EFI_GLOBAL = "8be4df61-93ca-11d2-aa0d-00e098032b8c"
_EFI_LOADER = "4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
_EFI_X509 = uuid.UUID("a5c059a1-94e4-4aa7-87b5-ab155c2bf072")
_SHIM = uuid.UUID("605dab50-e046-4300-abb6-3dd810dd8b23")


def write_values(folder: Path, values: Mapping[str, object]) -> None:
    """One line in each file, as sysfs has it."""
    for name, value in values.items():
        write(folder / name, f"{value}\n")


def write_sysfs(machine: Machine, sys: Path) -> None:
    for name in (*FOLDERS, "bus/pci/devices", "kernel/iommu_groups"):
        (sys / name).mkdir(parents=True, exist_ok=True)
    cards = {card.function: card for card in machine.cards}
    functions = dict.fromkeys(hop for card in machine.cards for hop in card.function.path)
    for group, function in enumerate(functions):
        folder = sys.joinpath("devices/pci0000:00", *(hop.address for hop in function.path))
        card = cards.get(function)
        _write_function(folder, function, card)
        if card:
            _write_card(machine, folder, card)
        else:
            _write_bridge(machine, folder, function)
        link(sys / "bus/pci/devices" / function.address, folder)
        if driver := card.kernel_driver if card else "pcieport":
            link(folder / "driver", sys / "bus/pci/drivers" / driver)
            link(sys / "bus/pci/drivers" / driver / function.address, folder)
        if machine.iommu_domain:
            write_values(sys / f"kernel/iommu_groups/{group}", {"type": machine.iommu_domain})
            link(folder / "iommu_group", sys / f"kernel/iommu_groups/{group}")
            link(sys / f"kernel/iommu_groups/{group}/devices" / function.address, folder)
    _write_modules(machine, sys / "module")
    _write_firmware(machine, sys)


def _write_function(folder: Path, function: Function, card: Card | None) -> None:
    vendor, device = function.identity
    errors = card.spec.aer_correctable if card else 0
    lost = card and card.spec.lost
    values = {
        "vendor": f"{vendor:#06x}",
        "device": f"{device:#06x}",
        "class": f"{config_space.VGA_CLASS if card else config_space.BRIDGE_CLASS:#08x}",
        "revision": "0xa1",
        "subsystem_vendor": f"{NVIDIA if card else 0:#06x}",
        "subsystem_device": f"{config_space.BOARD_ID if card else 0:#06x}",
        "irq": 0,
        "numa_node": -1,
        "power/runtime_status": "active",
        "max_link_speed": f"{_SPEEDS[function.max_generation]} GT/s PCIe",
        "max_link_width": 255 if lost else function.max_width,
        "current_link_speed": "Unknown" if lost else f"{_SPEEDS[function.generation]} GT/s PCIe",
        "current_link_width": 63 if lost else function.width,
        "aer_dev_correctable": f"RxErr 0\nBadTLP {errors}\nBadDLLP 0\nTimeout 0\nTOTAL_ERR_COR {errors}",
        "aer_dev_nonfatal": "Undefined 0\nDLP 0\nTOTAL_ERR_NONFATAL 0",
        "aer_dev_fatal": "Undefined 0\nDLP 0\nTOTAL_ERR_FATAL 0",
    }
    regions = [(0, 0, 0)] * 13
    for bar in config_space.bars_of(card) if card else ():
        regions[bar.index] = (bar.start, bar.start + bar.size - 1, 0x14220C if bar.prefetchable else 0x40200)
    values["resource"] = "\n".join(" ".join(f"{number:#018x}" for number in region) for region in regions)
    write_values(folder, values)


def _write_bridge(machine: Machine, folder: Path, bridge: Function) -> None:
    below = [card for card in machine.cards if bridge in card.function.path]
    exempt = " ".join(re.findall(r"disable_acs_redir=(\S+)", machine.boot.cmdline))
    redirect = bridge.address[5:] not in exempt and "pci:{:04x}:{:04x}".format(*bridge.identity) not in exempt
    # Linux turns ACS on whenever an IOMMU is active, with iommu=pt too.
    write(folder / "config", config_space.bridge_config(bridge, below, bool(machine.iommu_domain), redirect))


def _write_card(machine: Machine, folder: Path, card: Card) -> None:
    guest = machine.spec.platform == "qemu"
    write(folder / "config", config_space.card_config(card, guest))
    write_values(folder, {"boot_vga": int(card.spec.display)})
    if config_space.has_rebar(card, guest):
        write_values(folder, {"resource1_resize": f"{config_space.bar1_sizes(card):016x}"})
    if card.kernel_driver in ("nvidia", "nouveau"):
        connector = f"drm/card{card.position}/card{card.position}-DP-1/status"
        write_values(folder, {connector: "connected" if card.spec.display else "disconnected"})


def _write_modules(machine: Machine, modules: Path) -> None:
    if machine.boot.nouveau:
        write_values(modules / "nouveau", {"initstate": "live"})
    if driver := machine.boot.driver:
        for name in ("nvidia", "nvidia_uvm", "nvidia_modeset", "nvidia_drm"):
            write_values(modules / name, {"initstate": "live", "version": driver.version, "taint": "OE"})
        write_values(modules / "nvidia", {"srcversion": driver.srcversion})
        no_hmm = driver.uvm_options.get("uvm_disable_hmm") in ("1", "Y", "y")
        write_values(modules / "nvidia_uvm/parameters", {"uvm_disable_hmm": "Y" if no_hmm else "N"})


def _write_firmware(machine: Machine, sys: Path) -> None:
    platform = PLATFORMS[machine.spec.platform]
    vendor, model = platform.board_vendor, f"{platform.board} (simulated)"  # so that every report says so
    board = {"sys_vendor": vendor, "board_vendor": vendor, "board_name": model, "product_name": model}
    write_values(sys / "devices/virtual/dmi/id", board)
    link(sys / "class/dmi/id", sys / "devices/virtual/dmi/id")

    secure = machine.spec.secure_boot
    lockdown = "none [integrity] confidentiality" if secure else "[none] integrity confidentiality"
    write_values(sys / "kernel/security", {"lockdown": lockdown})
    for name, value in (("SecureBoot", secure), ("SetupMode", False)):
        write(sys / f"firmware/efi/efivars/{name}-{_EFI_GLOBAL}", struct.pack("<IB", 6, value))
    if machine.boot.systemd_boot:
        loader = "systemd-boot 257\0".encode("utf-16-le")
        write(sys / f"firmware/efi/efivars/LoaderInfo-{_EFI_LOADER}", struct.pack("<I", 6) + loader)
    signature_lists = (
        _EFI_X509.bytes_le + struct.pack("<III", 44 + len(der), 0, 16 + len(der)) + _SHIM.bytes_le + der
        for der in machine.boot.certificates
    )
    write(sys / "firmware/efi/mok-variables/MokListRT", b"".join(signature_lists))
