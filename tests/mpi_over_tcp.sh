#!/usr/bin/env bash
# Runs a pipeline over TCP between two network namespaces, compares its logits with one process's, and counts the bytes
# that a decoded token puts on the wire. Needs root, iproute2 and Open MPI.
#
#   tests/mpi_over_tcp.sh TFX MPIRUN MODEL
set -euo pipefail
tfx=$(realpath "$1") mpirun=$(realpath -s "$2") model=$(realpath "$3")
work=$(mktemp -d) net=tfx$$
trap 'ip netns delete "$net-1"; ip netns delete "$net-2"; rm -r "$work"' EXIT

for host in 1 2; do ip netns add "$net-$host"; done
ip link add wire netns "$net-1" type veth peer name wire netns "$net-2"
for host in 1 2; do
  ip -n "$net-$host" address add "10.9.0.$host/24" dev wire
  for link in lo wire; do ip -n "$net-$host" link set "$link" up; done
done

# In place of ssh. With a host name of its own, the second namespace passes for another machine.
cat >"$work/enter" <<EOF
#!/bin/sh
shift
exec ip netns exec $net-2 unshare --uts sh -c "hostname second; \$*"
EOF
chmod +x "$work/enter"

piped() {
  ip netns exec "$net-1" "$mpirun" --allow-run-as-root --prefix "$(dirname "$(dirname "$mpirun")")" \
    --mca plm_ssh_agent "$work/enter" --host 10.9.0.1,10.9.0.2 --bind-to none \
    --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include 10.9.0.0/24 "$tfx" "$@" -m "$model" -t 1 --mpi </dev/null
}
sent() { ip netns exec "$net-$1" cat /sys/class/net/wire/statistics/tx_bytes; }

seq 1 200 >"$work/tokens"
"$tfx" logits -m "$model" --tokens "$work/tokens" -o "$work/alone"
piped logits --tokens "$work/tokens" -o "$work/piped"
cmp "$work/alone" "$work/piped"
echo "The logits are equal."

# The difference of two runs leaves out the start.
for tokens in 16 272; do
  out=$(sent 1) back=$(sent 2)
  piped bench -p 0 -n "$tokens" -r 1
  onward[tokens]=$(($(sent 1) - out)) home[tokens]=$(($(sent 2) - back))
done
echo "A token sends $(((onward[272] - onward[16]) / 256)) bytes to rank 1, and $(((home[272] - home[16]) / 256)) back."
