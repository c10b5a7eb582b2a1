#!/usr/bin/env bash
# Runs the GNU parallel recipe of docs/measuring-latency.md against three sshd servers in private
# network namespaces, and checks the merged report against nginx's access log.
#
# Usage: bench/several-hosts.sh [RINGFETCH_BINARY]
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
script=$(realpath "$0")
repository=$(dirname "$script")/..

skip() { echo "skipped: $*"; exit 0; }

if [[ ${1:-} != --in-namespaces ]]; then
  # sshd changes its user, which a user namespace with one id does not allow.
  isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
  if ((EUID != 0)) || ! "${isolate[@]}" ip link add probe type veth 2>/dev/null; then
    skip "this needs root, and the privilege to create network namespaces"
  fi
  for program in sshd ssh scp parallel nginx python3; do
    command -v "$program" >/dev/null && continue
    [[ -z ${CI:-} ]] || { echo "$program must be installed in CI" >&2; exit 1; }
    skip "$program is not installed"
  done
  binary=$(realpath -e "${1:-$repository/target/release/ringfetch}")
  # Every process, mount and interface ends with the PID namespace's first process.
  exec timeout --signal=KILL 100 "${isolate[@]}" "$script" --in-namespaces "$binary"
fi

mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/sshd /run/fleet/bin
cd /run/fleet
cp "$2" bin/ringfetch
sed -n '/^hosts=/,/^```/{/^```/!p}' "$repository/docs/measuring-latency.md" |
  sed 's/-c256 -d60s -R 50k/-c4 -d2s -R 100/; s/+ 15 /+ 8 /' >recipe.sh

ip link set lo up
ip link add switch type bridge
ip address add 192.0.2.100/24 dev switch
ip link set switch up
printf '%s\n' '127.0.0.1 localhost' '192.0.2.100 service.internal' >hosts
mount --bind hosts /etc/hosts

ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f user_key
echo "* $(<host_key.pub)" >known_hosts
cat >sshd_config <<END
HostKey $PWD/host_key
AuthorizedKeysFile $PWD/user_key.pub
PasswordAuthentication no
PidFile none
SetEnv PATH=$PWD/bin:/usr/bin:/bin
Subsystem sftp internal-sftp
END
cat >ssh_config <<END
IdentityFile $PWD/user_key
UserKnownHostsFile $PWD/known_hosts
BatchMode yes
ConnectionAttempts 10
END
for program in ssh scp; do
  printf '#!/bin/sh\nexec %s -F %s "$@"\n' "$(command -v $program)" "$PWD/ssh_config" >bin/$program
  chmod +x bin/$program
done

for number in 1 2 3; do
  host=load$number
  echo "192.0.2.$number $host" >>hosts
  ip netns add $host
  ip link add $host type veth peer name eth0 netns $host
  ip link set $host master switch up
  ip -n $host address add 192.0.2.$number/24 dev eth0
  ip -n $host link set eth0 up
  # Each host has its own name and an empty home directory.
  ip netns exec $host unshare --uts --mount sh -ec \
    "hostname $host; mount -t tmpfs tmpfs ~root; $(command -v sshd) -f $PWD/sshd_config -E $PWD/sshd.log"
done

cat >nginx.conf <<END
pid nginx.pid;
events {}
http {
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  log_format ids '\$remote_addr \$uri';
  server { listen 192.0.2.100:80; access_log access.log ids; return 200 'found'; }
}
END
nginx -p "$PWD" -c nginx.conf -e stderr

cat >api.txt <<'END'
GET /items/{{seq}}
name = items
weight = 3

GET /orders/{{seq}}
name = orders
expect-body = shipped
END
HOME=$PWD PATH=$PWD/bin:$PATH bash -e recipe.sh || { cat sshd.log >&2; exit 1; }

python3 - <<'END'
import collections, json

report = json.load(open("fleet.json"))
requests = [(int(address.split(".")[-1]), *path.split("/")[1:]) for address, path in map(str.split, open("access.log"))]
counts = collections.Counter(name for _, name, _ in requests)
assert sorted(generator["host"]["name"] for generator in report["generators"]) == ["load1", "load2", "load3"]
assert report["duration_s"] < 3, "the hosts did not run at the same time"
assert {target["name"]: target["statuses"]["200"] for target in report["by_target"]} == counts, counts
assert [failure["count"] for failure in report["check_failures"]] == [counts["orders"]]
assert len({seq for _, _, seq in requests}) == len(requests), "an id was sent twice"
assert all(int(seq) % 3 == host % 3 for host, _, seq in requests), "an id is in the wrong partition"
print(f"passed: the merged report agrees with nginx on {len(requests)} requests from 3 hosts, all with distinct ids")
END
