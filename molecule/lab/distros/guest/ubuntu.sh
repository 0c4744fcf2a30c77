# Ubuntu's kernel and NVIDIA packages, for apt. The rest is Debian's.
. ./parts.sh
driver_parts
for kernel in $(listed UBUNTU_KERNELS); do
    kernel_parts "$kernel"
    prebuilt "$kernel" objects kernel/nvidia-535/bits o
done
pack ubuntu

remove_debians_kernel
echo "deb [trusted=yes] copy:/srv/repository ./" >/etc/apt/sources.list.d/ubuntu.list
apt-get update
first=$(listed UBUNTU_KERNELS | sed 's/-generic.*/.1/')
apt-get install --yes "linux-image-generic=$first"
printf 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"\n' >/usr/lib/os-release
