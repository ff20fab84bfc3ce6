#!/bin/sh
# Runs inside a new Debian, and packs it into /build/out as two disk images: for sectors of 512 bytes
# and of 4096. Each has BIOS boot code, an EFI partition, and last a root that grows at the first
# boot. The caller sets the variables.
set -eu
cd /
out=/build/out root=/build/root esp=/build/esp
uuid=$(cat /proc/sys/kernel/random/uuid)
volume=$(echo "$uuid" | cut -c1-8 | tr a-f A-F)

mkdir -p $esp/EFI/BOOT $esp/EFI/debian /boot/efi /boot/grub
for folder in BOOT debian; do
  cp "/usr/lib/shim/mm${EFI:?}.efi.signed" "$esp/EFI/$folder/mm$EFI.efi"
  cp /usr/lib/grub/*-efi-signed/"grub$EFI.efi.signed" "$esp/EFI/$folder/grub$EFI.efi"
done
# Without shim's fallback program, which would put the disk first in the firmware's order.
cp $out/shim.efi "$esp/EFI/BOOT/BOOT$(echo "$EFI" | tr '[:lower:]' '[:upper:]').EFI"
cp $out/shim.efi "$esp/EFI/debian/shim$EFI.efi"
# shellcheck disable=SC2016
printf '%s\n' "search.fs_uuid $uuid root" 'set prefix=($root)/boot/grub' >/build/find.cfg
# shellcheck disable=SC2016
echo 'configfile $prefix/grub.cfg' | cat /build/find.cfg - >$esp/EFI/debian/grub.cfg
for sector in 512 4096; do
  mkfs.fat -F 16 -S $sector -i "$volume" -C /build/esp-$sector $((124 << 10)) >/dev/null
  mcopy -s -i /build/esp-$sector $esp/EFI ::
done
cp "$(command -v pigz)" /build/

# shellcheck disable=SC2086
apt-get -qq --autoremove purge ${LIVE_ONLY:?} >/dev/null
echo RESUME=none >/etc/initramfs-tools/conf.d/resume
version=$(ls /usr/lib/modules)
# fsck goes in only for a root that can be looked at, unless its type is given.
echo FSTYPE=ext4 >/etc/initramfs-tools/conf.d/fstype
update-initramfs -c -k "$version"

consoles='console=ttyS0,115200 console=tty0'
mkdir -p /etc/default/grub.d
printf '%s\n' "GRUB_CMDLINE_LINUX=\"$consoles\"" GRUB_TIMEOUT=1 >/etc/default/grub.d/ironkeel.cfg
# update-grub needs the real disk. It replaces this with the next kernel.
printf '%s\n' "linux /boot/vmlinuz-$version root=UUID=$uuid ro quiet $consoles" "initrd /boot/initrd.img-$version" boot \
  >/boot/grub/grub.cfg
printf 'grub-common grub2/%s\n' 'force_efi_extra_removable boolean true' 'update_nvram boolean false' | debconf-set-selections
printf '%s\n' "UUID=$uuid / ext4 errors=remount-ro 0 1" \
  "UUID=${volume%????}-${volume#????} /boot/efi vfat umask=0077,nofail 0 0" >/etc/fstab
if [ "$EFI" = x64 ]; then
  cp -r /usr/lib/grub/i386-pc /boot/grub/
  grub-mkimage -O i386-pc -c /build/find.cfg -p /boot/grub -o /build/core.img biosdisk part_gpt ext2 search_fs_uuid
fi

echo 'locale: false' >/etc/cloud/cloud.cfg.d/10_ironkeel.cfg
# These only give names to desktop programs, and are compiled at every boot.
grep -ls 'flags=(unconfined)' /etc/apparmor.d/* | xargs rm -f
systemctl enable systemd-networkd.service
systemctl mask systemd-firstboot.service

mkdir $root
cp -al boot usr $root/
cp -a etc var bin lib* sbin $root/
cd $root
mkdir dev home media mnt opt proc run srv sys
mkdir -m 700 root
mkdir -m 1777 tmp
# What the build machine lent it.
rm -rf etc/ssh/ssh_host_* etc/hostname etc/resolv.conf etc/apt/apt.conf.d/*mmdebstrap etc/dpkg/dpkg.cfg.d/*mmdebstrap \
  usr/sbin/policy-rc.d var/lib/apt/lists/* var/cache/apt/* var/lib/dbus/machine-id var/lib/systemd/random-seed
if [ -e usr/sbin/start-stop-daemon.REAL ]; then mv usr/sbin/start-stop-daemon.REAL usr/sbin/start-stop-daemon; fi
ln -s ../run/systemd/resolve/stub-resolv.conf etc/resolv.conf
printf '%s\n' '127.0.0.1 localhost' '::1 localhost' >etc/hosts
: >etc/machine-id

cd /build
mib=$(($(du -sm $root | cut -f1) * 9 / 8 + 128))
# As for a large disk, since it grows to one.
mke2fs -q -t ext4 -T default -b 4096 -J size=64 -L ironkeel-root -U "$uuid" -d $root root.raw "${mib}M"
./pigz root.raw

put() { dd of=disk bs="$1" seek="$2" conv=notrunc status=none; }
for sector in 512 4096; do
  rm -f disk
  truncate -s "$((128 + mib + 1))M" disk
  printf '%s\n' 'label: gpt' 'start=1MiB, size=3MiB, type=21686148-6449-6E6F-744E-656564454649' 'size=124MiB, type=uefi' \
    "size=${mib}MiB, type=linux" | sfdisk -q --no-reread --no-tell-kernel --sector-size $sector disk
  put 1M 4 <esp-$sector
  if [ -e core.img ] && [ $sector = 512 ]; then
    # The boot sector loads sector 2048, which loads the rest from 2049.
    head -c 440 /usr/lib/grub/i386-pc/boot.img | put 1 0
    printf '\0\10' | put 1 92
    put 1M 1 <core.img
    printf '\1\10' | put 1 $(((1 << 20) + 500))
  fi
  { head -c 128M disk | ./pigz; cat root.raw.gz; tail -c 1M disk | ./pigz; } >$out/disk-$sector.raw.gz
done
