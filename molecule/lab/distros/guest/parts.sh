# Sourced. Makes the files of the look-alike packages, a folder for each part.
parts=/var/tmp/parts
mkdir -p $parts

# usage: listed NAME   Prints a constant of packages.py.
listed() {
    python3 -c "from distros.packages import $1 as it; print(it if isinstance(it, str) else ' '.join(it))"
}

# usage: tool PART DEBIAN_PACKAGE...
tool() (
    mkdir -p "$parts/$1.debs"
    cd "$parts/$1.debs"
    folder=$parts/$1
    shift
    apt-get download -qq "$@"
    for deb in *.deb; do dpkg-deb --extract "$deb" "$folder"; done
    rm -rf "$folder/usr/share/doc" "$folder/usr/share/locale" "$folder/usr/share/man"
)

build_tools() {
    for name in git make patch dkms; do tool $name $name; done
    tool gcc gcc gcc-x86-64-linux-gnu
    tool g++ g++ g++-x86-64-linux-gnu
    ln -s gcc $parts/gcc/usr/bin/cc
}

driver_parts() {
    driver=$(listed DRIVER)
    for name in libcuda1 libnvidia-ml1 nvidia-smi nvidia-persistenced nvidia-modprobe firmware-nvidia-gsp \
        nvidia-kernel-dkms; do
        /usr/lib/apt/apt-helper -qq download-file "$DRIVER_MIRROR/packaged/$name.deb" $parts/$name.deb
        dpkg-deb --extract $parts/$name.deb $parts/$name
    done
    source=$parts/source/usr/src/nvidia-$driver
    mkdir -p "$(dirname "$source")"
    mv $parts/nvidia-kernel-dkms/usr/src/* "$source"
    sed -i s/nvidia-current/nvidia/ "$source/dkms.conf"
    echo "blacklist nouveau" | install -D -m 644 /dev/stdin $parts/blacklist/usr/lib/modprobe.d/nvidia.conf
    install -D nvidia-ctk $parts/nvidia-ctk/usr/bin/nvidia-ctk
}

# usage: kernel_parts RELEASE   The lab's first kernel under another name.
kernel_parts() {
    modules=usr/lib/modules/$1
    mkdir -p "$parts/modules-$1/$modules/kernel" "$parts/boot-$1/boot" "$parts/headers-$1/$modules" "$parts/headers-$1/usr/src"
    for list in order builtin builtin.modinfo; do touch "$parts/modules-$1/$modules/modules.$list"; done
    echo "Stand-in for Linux $1" | tee "$parts/boot-$1/boot/vmlinuz-$1" >"$parts/modules-$1/$modules/vmlinuz"
    [ -d $parts/first ] || dpkg-deb --extract "/usr/lib/lab/packages/linux-headers-$FIRST_KERNEL.deb" $parts/first
    tree=$parts/headers-$1/usr/src/linux-headers-$1
    cp -a "$parts/first/usr/src/linux-headers-$FIRST_KERNEL" "$tree"
    (cd "$tree" && sed -i "s/$FIRST_KERNEL/$1/" include/generated/utsrelease.h include/config/kernel.release .kernelvariables)
    cp "$tree/.config" "$parts/boot-$1/boot/config-$1"
    ln -s "/usr/src/linux-headers-$1" "$parts/headers-$1/$modules/build"
    cp -P "$parts/first/usr/lib/modules/$FIRST_KERNEL/source" "$parts/headers-$1/$modules"
}

# usage: prebuilt RELEASE PART FOLDER SUFFIX   The stock driver's modules for that kernel, in FOLDER among its modules.
prebuilt() {
    [ -d $parts/make ] || tool make make
    # Kbuild's own links are relative to /usr/src.
    cp -a "$parts/headers-$1/usr/src/linux-headers-$1" /usr/src/lab-headers
    cp -a "$source" $parts/build
    PATH=$PATH:$parts/make/usr/bin make -s -C $parts/build/kernel-open modules SYSSRC=/usr/src/lab-headers
    for module in "$parts"/build/kernel-open/*.ko; do
        install -D -m 644 "$module" "$parts/$2-$1/usr/lib/modules/$1/$3/$(basename "$module" .ko).$4"
    done
    rm -r $parts/build /usr/src/lab-headers
}

# usage: pack DISTRIBUTION
pack() {
    python3 -B -m distros.repository "$1"
    rm -r $parts
}

remove_debians_kernel() {
    apt-get purge --yes linux-image-amd64 "linux-image-$FIRST_KERNEL"
    rm -rf /etc/apt/sources.list.d/kernels.list "/usr/lib/modules/$FIRST_KERNEL"
}
