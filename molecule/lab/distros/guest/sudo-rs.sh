# usage: sudo-rs.sh PASSWORD   As on Ubuntu 26.04, sudo and the coreutils are the Rust ones. `owner` needs a password.
apt-get install --yes --no-install-recommends sudo-rs rust-coreutils
echo "owner:$1" | chpasswd
echo "owner ALL=(ALL) ALL" >/etc/sudoers.d/owner
sed -i "s/cp -aZ/cp -a/" /usr/share/initramfs-tools/hooks/kmod  # Debian's Rust cp is too old for -Z
ln -sf sudo-rs /usr/bin/sudo
for program in /usr/lib/cargo/bin/coreutils/*; do
    name=/usr/bin/$(basename "$program")
    if dpkg-query --listfiles coreutils | grep -qFx "$name"; then coreutils ln -sf coreutils "$name"; fi
done
