# Gives the node a control plane of its own, kube-proxy and DNS, and has it run the test's scripts.
. /node/flags
cd /node
export KUBECONFIG=/node/admin.kubeconfig HOME=/root

# kube-proxy routes every Service but these two, whose servers listen on loopback, where no endpoint may be.
ip route add "$SERVICES.0/24" dev cni0
sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.route_localnet=1
nft -f - <<EOF
table ip loopback {
    chain prerouting {
        type nat hook prerouting priority dstnat - 10
        ip daddr $SERVICES.1 tcp dport 443 dnat to $API_SERVER
        ip daddr $SERVICES.10 udp dport 53 dnat to 127.0.0.1:53
    }
}
EOF
cat >/run/Corefile <<EOF
cluster.local {
    bind 127.0.0.1
    kubernetes {
        kubeconfig $KUBECONFIG
    }
}
EOF

# Outside a cgroup, each of their threads would get more of the CPU than all pods together.
mkdir /sys/fs/cgroup/control-plane
start() {
    echo 0 >/sys/fs/cgroup/control-plane/cgroup.procs
    exec "$@" >"/node/$1.log" 2>&1
}
start etcd --data-dir=/run/etcd --unsafe-no-fsync &
# With this etcd, that feature only polls and fails.
start kube-apiserver $API_SERVER_FLAGS --feature-gates=SizeBasedListCostEstimate=false &
until kubectl get --raw /readyz >/dev/null 2>&1; do sleep 3; done
start kube-controller-manager $CONTROLLER_FLAGS &
start kube-scheduler $SCHEDULER_FLAGS &
start kube-proxy --kubeconfig="$KUBECONFIG" --proxy-mode=nftables --conntrack-max-per-core=0 \
    --healthz-bind-address=127.0.0.1:10256 &
start coredns -conf /run/Corefile &
# Starting kubectl for each look at an object would take seconds.
start kubectl proxy --port=8001 &
sh /node/scripts.sh 200000 &
