# Runs as root on a node: reports the architecture, and starts the agent, receiving it first if
# the node has no sound copy. It is passed inside single quotes, so it must hold none.
umask 022
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
echo

sound() {
  [ "$("$1" agent digest 2>/dev/null </dev/null)" = "$digest" ]
}

# The arguments name the executable of the operator. A node that has it saves a round trip.
digest=$1
export IRONKEEL_OPERATOR="$3"
if [ -n "$digest" ] && [ -d /run/systemd/system ] && sound "/opt/ironkeel/agent/$2/ironkeel"; then
  exec "/opt/ironkeel/agent/$2/ironkeel" agent serve "$digest"
fi

echo "@ironkeel@ host $(uname -m) $(test -d /run/systemd/system && echo systemd)"
read -r digest name size || exit 1
kept=/opt/ironkeel/agent/$name
spare=/run/ironkeel/agent/$name

# Moves a copy of $1 into the folder $2, if it runs from there.
place() {
  mkdir -p "$2" && cp "$1" "$2/new.$$" && chmod 755 "$2/new.$$" && sound "$2/new.$$" &&
    { sync -d "$2/new.$$" || true; } && mv -f "$2/new.$$" "$2/ironkeel" &&
    { restorecon -R "${2%/agent/*}" 2>/dev/null || true; } && return
  rm -f "$2/new.$$"
  return 1
}

has() {
  for program; do command -v "$program" >/dev/null || return; done
}

# From the node at the address $1 and the port $2. Only the digest of the operator vouches for it.
fetch() {
  open="exec 3<>/dev/tcp/\$0/\$1"
  timeout 2 bash --norc -c "$open" "$1" "$2" &&
    timeout 30 bash --norc -c "$open && echo agent >&3 && head -c $size <&3" "$1" "$2" >"$received" &&
    [ "$(sha256sum <"$received")" = "$digest  -" ]
}

# Says what it can do, and asks again if another node has failed it.
receive() {
  means="$(has gzip && echo gzip) $(has bash timeout sha256sum && echo fetch)"
  while echo "@ironkeel@ send $means" && read -r how first second; do
    case $how in
      fetch) fetch "$first" "$second" </dev/null 2>/dev/null || continue ;;
      gzip) head -c "$first" | gzip -d >"$received" ;;
      *) head -c "$first" >"$received" ;;
    esac
    return
  done
  return 1
}

if sound "$kept/ironkeel"; then
  exec "$kept/ironkeel" agent serve "$digest"
fi
if ! sound "$spare/ironkeel"; then
  mkdir -p /run/ironkeel || exit 1
  received=/run/ironkeel/received.$$
  if receive; then
    place "$received" "$kept" 2>/dev/null || place "$received" "$spare" || {
      # Some systems mount /run noexec.
      grep -q " /run/ironkeel/agent " /proc/mounts || mount -t tmpfs -o mode=755 ironkeel /run/ironkeel/agent
      place "$received" "$spare"
    } || { cp "$received" "$spare/try" && chmod 755 "$spare/try" && "$spare/try" agent digest >&2; }
  fi
  rm -f "$received" "$spare/try"
else
  place "$spare/ironkeel" "$kept" 2>/dev/null
fi
for folder in "$kept" "$spare"; do
  if sound "$folder/ironkeel"; then exec "$folder/ironkeel" agent serve "$digest"; fi
done
echo "@ironkeel@ unrunnable"
