#!/bin/sh
# Runs inside a new Debian. It makes the live system of a copy, and puts that and the loaders into
# /build/out. Ignition configures it, as it does Flatcar's. The caller sets the variables.
set -eu
cd /
out=/build/out live=/build/live
mkdir -p $out $live /build/unpacked
for package in /build/*.deb; do dpkg-deb -x "$package" /build/unpacked; done

cp /boot/vmlinuz-* $out/kernel
cp "/usr/lib/shim/shim${EFI:?}.efi.signed" $out/shim.efi
cp /usr/lib/grub/*-efi-signed/"grubnet$EFI.efi.signed" $out/grub.efi
cp -L /build/unpacked/usr/lib/ipxe/undionly.kpxe $out/

cp -al usr $live/
cp -a etc var bin lib* sbin $live/
cd $live
mkdir dev home mnt opt proc root run sys
mkdir -m 1777 tmp
# shellcheck disable=SC2086
apt-get --simulate --autoremove --allow-remove-essential remove ${DISK_ONLY:?} | sed -n 's/^Remv \([^ ]*\).*/\1/p' |
  xargs dpkg --listfiles | sed -n 's|^/||p' | xargs -d '\n' sh -c 'rm -f "$@" 2>/dev/null; true' -
for part in sound drivers/gpu drivers/media drivers/net/wireless drivers/net/can drivers/bluetooth drivers/iio \
  drivers/staging drivers/comedi drivers/infiniband net/wireless net/mac80211 net/bluetooth net/netfilter; do
  rm -rf usr/lib/modules/*/kernel/$part
done
depmod --basedir . "$(ls usr/lib/modules)"
rm -rf var/lib/apt var/lib/dpkg var/cache/* var/log/* usr/lib/*/gconv usr/lib/*/perl* usr/lib/udev/hwdb* usr/lib/python3* \
  usr/share/doc usr/share/perl* usr/share/zoneinfo etc/ssh/ssh_host_* etc/resolv.conf etc/apt etc/init.d etc/rc?.d
find etc/systemd -xtype l -delete
ln -s usr/lib/systemd/systemd init

cp "$(find /build/unpacked/usr/lib/dracut -type f -name ignition)" usr/bin/
# Ignition asks whether the system is live, and relabels what it writes.
ln -s true usr/bin/is-live-image
ln -s true usr/bin/setfiles
mkdir -p etc/selinux
echo SELINUXTYPE=none >etc/selinux/config
# Its only account is the one that Ignition makes.
echo 'ALL ALL=(ALL) NOPASSWD: ALL' >etc/sudoers.d/live
printf '%s\n' 'AuthorizedKeysFile .ssh/authorized_keys.d/ignition' 'PasswordAuthentication no' 'PerSourcePenalties no' \
  'HostKey /run/host_key' >etc/ssh/sshd_config.d/live.conf
: >etc/machine-id
: >etc/resolv.conf
# sudo looks the host name up, and no name server answers.
echo localhost >etc/hostname
echo '127.0.0.1 localhost' >etc/hosts

cat >usr/lib/systemd/system-generators/boot-port <<'SCRIPT'
#!/bin/sh
# Only the port that booted asks for an address, and by its MAC address, as the firmware did.
mac=$(sed -n 's/.*ironkeel\.port=\([0-9a-f:]*\).*/\1/p' /proc/cmdline)
mkdir -p /run/systemd/network
printf '%s\n' '[Match]' 'Type=ether' "PermanentMACAddress=$mac" '[Network]' 'DHCP=ipv4' 'LinkLocalAddressing=no' \
  '[DHCPv4]' 'ClientIdentifier=mac' >/run/systemd/network/boot-port.network
SCRIPT
chmod +x usr/lib/systemd/system-generators/boot-port

cat >etc/systemd/system/ignition.service <<'UNIT'
[Unit]
Wants=systemd-networkd.service
After=systemd-networkd.service
Before=ssh.service

[Service]
Type=oneshot
RemainAfterExit=yes
StandardOutput=journal+console
ExecStart=ssh-keygen -q -t ed25519 -N "" -f /run/host_key
ExecStart=ignition --root=/ --platform=metal --stage=fetch --log-to-stdout
ExecStart=ignition --root=/ --platform=metal --stage=files --log-to-stdout

[Install]
RequiredBy=ssh.service
UNIT

# Starting an array writes to its disks, so none starts unless it is asked for.
rm usr/lib/udev/rules.d/*-md-raid-assembly.rules usr/lib/udev/rules.d/69-lvm.rules
cat >etc/systemd/system/assemble.service <<'UNIT'
[Unit]
ConditionKernelCommandLine=rd.auto
Before=ssh.service

[Service]
Type=oneshot
ExecStart=udevadm settle
ExecStart=-mdadm --assemble --scan
ExecStart=-vgchange --activate y

[Install]
WantedBy=ssh.service
UNIT
systemctl --root=. enable ignition.service assemble.service
systemctl --root=. mask sshd-keygen.service systemd-firstboot.service ldconfig.service getty.target timers.target \
  lvm2-monitor.service e2scrub_reap.service
find . | cpio --quiet -o -H newc | zstd -q -T0 -9 -o $out/initrd
rm -rf $live
