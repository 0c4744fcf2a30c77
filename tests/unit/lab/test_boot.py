import pytest
from lab.boot import grub_entry
from lab.host import LabError

MENU = """
menuentry 'Debian' {
\tlinux\t/boot/vmlinuz-6.1.0-902-amd64 root=/dev/sda2 ro  quiet iommu=pt
}
menuentry 'Older' {
\tlinux\t/boot/vmlinuz-6.1.0-901-amd64 ro "a=1;2" b=1;2 lost
}
"""


def test_the_first_entry_boots():
    assert grub_entry(MENU) == (
        "6.1.0-902-amd64",
        "BOOT_IMAGE=/boot/vmlinuz-6.1.0-902-amd64 root=/dev/sda2 ro quiet iommu=pt",
    )


@pytest.mark.parametrize(("default", "release"), [("more>old", "901"), ("old", "902"), ("more>gone", "902")])
def test_a_default_is_a_path_of_ids_and_a_wrong_one_boots_the_first_entry(default, release):
    older = "submenu 'More' --id 'more' {\n\tmenuentry 'Old' --id 'old' {\n\t\tlinux /vmlinuz-6.1.0-901-amd64\n\t}\n}\n"
    assert grub_entry(f'set default="{default}"{MENU}{older}')[0] == f"6.1.0-{release}-amd64"


def test_an_unquoted_semicolon_ends_the_command_line():
    assert grub_entry(MENU, "6.1.0-901-amd64")[1].endswith(" ro a=1;2 b=1")


def test_a_kernel_that_is_not_in_the_menu_cannot_boot():
    with pytest.raises(LabError, match="no entry for 7"):
        grub_entry(MENU, "7")
