# Real dracut in place of initramfs-tools, with only the modules that copy in modprobe.d and the driver.
install -D -m 644 /dev/stdin /etc/dracut.conf.d/lab.conf <<'END'
dracutmodules="base kernel-modules"
hostonly=no
hostonly_cmdline=no
early_microcode=no
compress="zstd -1"
END
apt-get install --yes --no-install-recommends dracut
