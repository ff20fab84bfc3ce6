#!/bin/sh
# Makes disk.raw and decoy.raw, in this folder, the two members of a volume group. $1 has the tools.
set -eu
PATH=$1/bin:$PATH:/usr/sbin:/sbin
export LVM_SYSTEM_DIR="$PWD/no-config"

printf '%s\n' 'label: gpt' 'start=1MiB, size=4GiB, type=linux' 'type=lvm' | sfdisk -q disk.raw
mke2fs -q -t ext4 -L old-root -E offset=1048576 disk.raw 64M
os=$(losetup --find --show --offset 4097MiB --sizelimit 4GiB disk.raw)
trap 'losetup --detach "$os" ${data:-}' EXIT
data=$(losetup --find --show decoy.raw)

# Only the metadata is written, so this machine's kernel gets no volume.
offline() {
  lvm "$@" --quiet --yes --nolocking --driverloaded n --devices "$os,$data" \
    --config 'backup {backup=0 archive=0} devices {obtain_device_list_from_udev=0 hints="none"}'
}
offline vgcreate old "$os" "$data"
offline lvcreate --activate n --zero n --size 1g --name home old "$os"
offline lvcreate --activate n --zero n --size 64m --name swap old "$os"
