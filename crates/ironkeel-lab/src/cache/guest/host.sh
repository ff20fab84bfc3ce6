#!/bin/sh
# Gives the Debian in $1 the kernel from the tools in $2, and puts that and its initrd into $3.
set -eu
root=$1 tools=$2/root out=$3

version=$(ls "$tools/usr/lib/modules")
mkdir -p "$root/usr/lib/modules"
cp -a "$tools/usr/lib/modules/$version" "$root/usr/lib/modules/"
cp "$tools/boot/config-$version" "$root/boot/"
cp "$tools/boot/vmlinuz-$version" "$out/kernel"
chroot "$root" depmod "$version"
chroot "$root" mktirfs -o /boot/initrd -m no -M no --include-modules=virtio_pci,virtio_blk,ext4 "$version"
mv "$root/boot/initrd" "$out/"
chroot "$root" systemctl enable systemd-networkd.service
# Compiling the profiles for programs that it lacks would take most of each boot.
chroot "$root" systemctl mask apparmor.service
chroot "$root" systemctl mask systemd-firstboot.service sshd-keygen.service ldconfig.service getty.target \
  apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer
rm -rf "$root"/etc/ssh/ssh_host_* "$root"/var/lib/apt/lists/* "$root"/var/cache/apt/*
