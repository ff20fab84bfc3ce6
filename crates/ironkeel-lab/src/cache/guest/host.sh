#!/bin/sh
# Gives the Debian in $1 the kernel from the tools in $2, and puts that and its initrd into $3.
# The caller sets $profile.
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
# Compiling AppArmor's profiles for programs that it lacks would take most of each boot.
case ${profile:?} in
  plain)
    chroot "$root" systemctl enable systemd-networkd.service
    chroot "$root" systemctl mask apparmor.service
    echo '/dev/disk/by-id/virtio-swap none swap x-systemd.makefs' >"$root/etc/fstab"
    ;;
  ufw-apparmor)
    chroot "$root" systemctl enable systemd-networkd.service systemd-resolved.service
    find "$root/etc/apparmor.d" -maxdepth 1 -type f ! -name unix-chkpwd -delete
    echo 'kernel.apparmor_restrict_unprivileged_unconfined = 1' >"$root/usr/lib/sysctl.d/10-apparmor.conf"
    ;;
  firewalld-selinux)
    sed -i s/^SELINUX=.*/SELINUX=enforcing/ "$root/etc/selinux/config"
    # Debian's policy keeps these two from talking to each other, and firewalld then never starts.
    printf '(typepermissive %s)\n' firewalld_t NetworkManager_t >"$root/lab.cil"
    chroot "$root" semodule --noreload --install /lab.cil
    rm "$root/lab.cil"
    ;;
esac
chroot "$root" systemctl mask systemd-firstboot.service sshd-keygen.service ldconfig.service getty.target \
  apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer
rm -rf "$root"/etc/ssh/ssh_host_* "$root"/var/lib/apt/lists/* "$root"/var/cache/apt/*
