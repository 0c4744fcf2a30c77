"""The generated sysfs, read by the real lspci."""

import re

import pytest
from lab import container, reports
from lab.host import LabError
from lab.layout import Setup
from lab.simulate import simulate
from lab.spec import describe, parse, rig_names


def lspci(simulation, address):
    return reports.lspci(simulation, f"-vvv -s {address}")


def first_card(simulation):
    return lspci(simulation, simulation.machine.cards[0].address)


@pytest.mark.parametrize("name", rig_names())
def test_every_rig_file_gives_each_card_an_address_of_its_own(tmp_path, name):
    simulate(tmp_path, name)
    vendors = [path.read_text() for path in tmp_path.glob("sys/bus/pci/devices/*/vendor")]
    assert vendors.count("0x10de\n") == len(describe(name)["gpus"])


@pytest.mark.parametrize(
    ("rebar", "driver", "current", "largest"),
    [
        ("enabled", None, "32GB", "32GB"),
        ("resizable", "stock", "256MB", "32GB"),
        ("resizable", "patched", "32GB", "32GB"),
        ("locked", "patched", "256MB", "32GB"),
        ("missing", "patched", "256MB", "256MB"),
    ],
)
def test_the_bar_follows_from_firmware_vbios_and_driver(tmp_path, rebar, driver, current, largest):
    card = first_card(simulate(tmp_path, "quad-3090", {"every_gpu": {"rebar": rebar}}, driver=driver))
    assert re.search(rf"BAR 1: current size: {current}, supported: 64MB .*{largest}\n", card)
    assert re.search(rf"Region 1: .*\[size={current[:-1]}\]", card)


def test_a_guest_sees_no_rebar_capability(tmp_path):
    assert "Resizable BAR" not in first_card(simulate(tmp_path, "quad-3090", {"platform": "qemu"}))


def test_the_slow_slot_is_gen2_x4_and_idles_at_gen1(tmp_path):
    simulation = simulate(tmp_path, "x399-slow-slot")
    assert "Speed 5GT/s, Width x4," in lspci(simulation, simulation.machine.cards[0].function.parent.address)
    assert "LnkSta:\tSpeed 2.5GT/s (downgraded), Width x4 (downgraded)" in first_card(simulation)


@pytest.mark.parametrize(
    ("cmdline", "redirect"),
    [("quiet", "+"), ("iommu=pt", "+"), ("amd_iommu=off", "-"), ("pci=disable_acs_redir=pci:1000:c010", "-")],
)
def test_a_switch_redirects_whenever_an_iommu_is_active(tmp_path, cmdline, redirect):
    simulation = simulate(tmp_path, "quad-3090", {"every_gpu": {"behind": "switch"}}, cmdline=cmdline)
    port = lspci(simulation, simulation.machine.cards[3].function.parent.address)
    assert "Downstream Port" in port
    assert re.search(r"ACSCtl:.*ReqRedir(.)", port)[1] == redirect


@pytest.mark.parametrize(
    ("cmdline", "domains"), [("quiet", {"DMA-FQ"}), ("iommu=pt", {"identity"}), ("iommu=off", set())]
)
def test_the_iommu_domain_follows_the_command_line(tmp_path, cmdline, domains):
    simulate(tmp_path, "quad-3090", cmdline=cmdline)
    assert {path.read_text().strip() for path in tmp_path.glob("sys/bus/pci/devices/*/iommu_group/type")} == domains


def test_the_open_modules_leave_pascal_and_vfio_cards_alone(tmp_path):
    machine = simulate(tmp_path, "quad-3090", {"gpus": {0: {"card": 1030}, 1: {"vfio": True}}}).machine
    assert [card.kernel_driver for card in machine.cards] == [None, "vfio-pci", "nvidia", "nvidia"]


def test_overrides_alter_one_card_and_keep_what_it_inherits():
    gpus = parse(describe("rebar-off", {"gpus": {1: {"width": 4}}})).gpus
    assert [(gpu.width, gpu.rebar) for gpu in gpus] == [(16, "locked"), (4, "locked"), (16, "locked"), (16, "locked")]


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("quad-3091", {}, "Choose one of: .*quad-3090"),
        ("quad-3090", {"secureboot": True}, "secureboot"),
        ("quad-3090", {"platform": "x299"}, "x299.*x399"),
        ("quad-3090", {"every_gpu": {"rebar": False}}, "rebar.*locked"),
        ("quad-3090", {"every_gpu": {"card": 3091}}, "3091.*3090"),
        ("quad-3090", {"gpus": {4: {"width": 4}}}, "position 4.*0, 1, 2, 3"),
    ],
)
def test_a_mistake_in_a_description_is_named(name, overrides, message):
    with pytest.raises(LabError, match=message):
        describe(name, overrides)


def test_a_mistake_in_a_reboots_overrides_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(container, "CONTAINERS", tmp_path)
    rig, setup = container.Container("mine"), Setup(describe("quad-3090"), "image")
    rig.folder.save(setup)
    with pytest.raises(LabError, match="widht"):
        rig.reboot({"gpus": {1: {"widht": 4}}})
    assert rig.folder.load() == setup
