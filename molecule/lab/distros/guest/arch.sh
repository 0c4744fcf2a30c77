# Real pacman, with Arch's package names. As after archinstall, systemd-boot starts a unified kernel image.
. ./parts.sh
remove_debians_kernel
apt-get install --yes --no-install-recommends pacman-package-manager makepkg libarchive-tools
apt-get purge --yes initramfs-tools
sh -eu systemd-boot.sh /boot
build_tools
driver_parts
kernel=$(listed ARCH_KERNEL)
kernel_parts "$kernel"
echo linux >"$parts/modules-$kernel/usr/lib/modules/$kernel/pkgbase"
prebuilt "$kernel" prebuilt extramodules ko
pack arch
repo-add --quiet /srv/repository/extra.db.tar.gz /srv/repository/*.pkg.tar.zst

dpkg --purge --force-depends patch  # makepkg brought it
rm /usr/bin/apt /usr/bin/apt-get /usr/bin/apt-mark
printf 'ID=arch\n' >/usr/lib/os-release
install mkinitcpio lsinitcpio /usr/bin
install -D -m 644 /dev/stdin /etc/mkinitcpio.d/linux.preset <<'END'
ALL_kver="/boot/vmlinuz-linux"
PRESETS=('default')
#default_image="/boot/initramfs-linux.img"
default_uki="/boot/EFI/Linux/arch-linux.efi"
END
cat >/etc/pacman.conf <<'END'
[options]
Architecture = x86_64
SigLevel = Never
[extra]
Server = file:///srv/repository
END
mkdir -p /var/lib/pacman /var/cache/pacman/pkg
pacman -Sy --noconfirm linux kmod binutils openssl
