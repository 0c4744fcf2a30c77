# Real rpm, dnf 4, dracut, kernel-install and systemd-boot, with Fedora's and RPM Fusion's package names.
. ./parts.sh
remove_debians_kernel
apt-get install --yes --no-install-recommends dnf dnf-plugins-core rpm createrepo-c
sh -eu dracut.sh
sh -eu systemd-boot.sh /boot/efi
build_tools
driver_parts
for kernel in $(listed FEDORA_KERNELS); do kernel_parts "$kernel"; done
first=$(listed FEDORA_KERNELS | cut -d ' ' -f 1)
prebuilt "$first" prebuilt extra/nvidia ko
pack fedora
mkdir /var/cache/akmods
mv /srv/repository/x86_64/kmod-nvidia-* /var/cache/akmods
createrepo_c --quiet /srv/repository

rm /usr/bin/apt /usr/bin/apt-get /usr/bin/apt-mark
printf 'ID=fedora\nVERSION_ID=43\n' >/usr/lib/os-release
mkdir -p /etc/yum.repos.d /etc/dnf/vars /etc/rpm
echo "%_dbpath /usr/lib/sysimage/rpm" >/etc/rpm/macros  # Debian's is in the user's home
echo 43 >/etc/dnf/vars/releasever
printf '[main]\n' >/etc/dnf/dnf.conf
printf '[fedora]\nname=Fedora\nbaseurl=file:///srv/repository\ngpgcheck=0\n' >/etc/yum.repos.d/fedora.repo
dnf -y install "kernel-$first" bash kmod binutils openssl dnf-plugins-core tar
