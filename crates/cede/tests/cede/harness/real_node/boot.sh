# Turns the virtual machine into a node. Busybox runs this as the first process, with the test's files under /node.
set -eu
. /node/variables
export PATH=/usr/sbin:/usr/bin
# Trades memory for the CPU time of collecting garbage.
export GOGC=400
/usr/bin/busybox --install -s /usr/bin

mkdir -p /proc /sys /run /tmp /shared /dev/pts /dev/shm /var/log /var/lib/kubelet /etc/cni/net.d
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mount -t 9p -o trans=virtio,version=9p2000.L shared /shared
mount --make-rshared /
hostname "$NAME"
echo "root:x:0:0::/:/bin/sh" >/etc/passwd
echo "127.0.0.1 localhost" >/etc/hosts
: >/etc/resolv.conf
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id

# Pods share the node's subnet, so they reach the forwarded ports with no routing. Nothing else can be reached.
ip link set lo up
brctl addbr cni0
if [ -e /sys/class/net/eth0 ]; then
    brctl addif cni0 eth0
    ip link set eth0 up
fi
# Left alone, a bridge changes its address as pods come and go. This is the one that qemu gives eth0.
ip link set cni0 address 52:54:00:12:34:56 up
ip address add "$ADDRESS/24" dev cni0
cat >/etc/cni/net.d/pods.conflist <<EOF
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "ipam": {
  "type": "host-local", "subnet": "$SUBNET.0/24", "rangeStart": "$SUBNET.128", "rangeEnd": "$SUBNET.250",
  "routes": [{"dst": "$SERVICES.0/24", "gw": "$ADDRESS"}]}}]}
EOF

cat >/run/containerd.toml <<EOF
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$IMAGE"
cni = { bin_dir = "/usr/lib/cni" }
EOF
containerd --config /run/containerd.toml >/node/containerd.log 2>&1 &

# A registry with no images, for pods that wait for theirs.
mkdir /run/registry
httpd -p "$EMPTY_REGISTRY" -h /run/registry

# The one image holds busybox, and links into /usr for pods that mount the node's own to get Python.
mkdir -p /run/image/layer/tools
cd /run/image
cp /usr/bin/busybox layer/tools
for tool in sh sleep cat; do ln -s busybox "layer/tools/$tool"; done
ln -s usr/lib usr/lib64 layer
tar -cf layer.tar -C layer .
cat >config.json <<EOF
{"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/tools:/usr/bin"], "Cmd": ["sleep", "1000000"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d ' ' -f 1)"]}}
EOF
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$IMAGE\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
tar -cf /run/image.tar manifest.json config.json layer.tar
cd /
until [ -S /run/containerd/containerd.sock ]; do sleep 0.5; done
ctr --namespace k8s.io --connect-timeout 10m images import /run/image.tar

if [ -e /node/whole_cluster.sh ]; then . /node/whole_cluster.sh; fi

python3 /node/device_plugin.py "$GPUS" /node/allocation-fails >/node/device-plugin.log 2>&1 &
# If the kubelet ends, so do this script and the machine, which the test notices.
kubelet --config /node/kubelet.json --kubeconfig /node/kubeconfig --node-ip "$ADDRESS" -v 2 >/node/kubelet.log 2>&1
