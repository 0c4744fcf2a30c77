# usage: systemd-boot.sh ESP   Real systemd-boot and ukify in place of GRUB. The EFI partition is a plain folder.
rm -r /boot/grub /etc/kernel/*/zz-update-grub
apt-get install --yes --no-install-recommends systemd-boot systemd-boot-efi systemd-ukify
mkdir -p "$1"
echo "BOOT_ROOT=$1" >/etc/kernel/install.conf
echo "root=UUID=00000000-0000-4000-8000-000000000001 rw quiet" >/etc/kernel/cmdline
mkdir -p "$1/EFI/systemd" "$1/EFI/Linux" "$1/loader/entries" "$1/$(cat /etc/machine-id)"
cp /usr/lib/systemd/boot/efi/systemd-bootx64.efi* "$1/EFI/systemd"
