//! A real kubelet, containerd and device plugin, in an emulated machine whose image `cargo xtask`
//! builds.
//!
//! The machine reaches only the loopback ports that are forwarded to it, and nothing dials it. So
//! there is no `kubectl logs` or `exec`: pods write to a directory that they share with the test.

mod guest;
mod qemu;
mod whole_cluster;

use std::fs;
use std::path::Path;
use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::guest::Guest;
pub use self::whole_cluster::WholeCluster;
use super::cede::Server;
use super::cluster::Cluster;
use super::credentials::{Credentials, User};
use super::process::{Daemon, scratch_dir, show_end_of_log};
use super::wait::{ExtraPatience, wait_until};

/// qemu's private network, which exists only inside its process.
const SUBNET: &str = "10.0.2";
/// Where the machine finds the API server and cede, on that network.
const API_SERVER: &str = "10.0.2.100:443";
const CEDE: &str = "10.0.2.101:80";
/// On the machine's own loopback.
const EMPTY_REGISTRY: &str = "127.0.0.1:5000";
/// The addresses of Services, in a [`WholeCluster`].
const SERVICES: &str = "10.96.0";

/// The machine is switched off when this is dropped.
pub struct RealNode {
    pub name: &'static str,
    gpus: u32,
    machine: Daemon,
    /// `/node` in the machine.
    directory: TempDir,
    _patience: ExtraPatience,
}

impl RealNode {
    /// The one image that a node has. It holds `sh`, `sleep` and `cat`.
    pub const IMAGE: &str = "localhost/busybox:1";
    /// Where a pod finds the directory that the test shares, as a `hostPath`.
    pub const SHARED: &str = "/shared";

    /// An image that a node tries to pull for ever.
    pub fn missing_image() -> String {
        format!("{EMPTY_REGISTRY}/missing:1")
    }

    /// The flag with which `cede serve` tells pods on real nodes where it is.
    pub fn advertise_flag() -> String {
        format!("--advertise-url=http://{CEDE}")
    }

    /// Switches on the machine `real-1` or `real-2`, and does not wait for it.
    pub fn boot(number: usize, gpus: u32, cluster: &Cluster, cede: &Server, shared: &Path) -> Self {
        let credentials = cluster.credentials();
        let directory = scratch_dir();
        let name = furnish(directory.path(), number, gpus, credentials, API_SERVER);

        let api_server = credentials.url.trim_start_matches("https://");
        let network = network(&[(API_SERVER, api_server), (CEDE, &cede.listen.to_string())]);
        let mut qemu = qemu::command(directory.path(), shared);
        qemu.args(["-nic", &network, "-global", "virtio-net-pci.romfile="]);
        let machine = Daemon::start(qemu, &directory.path().join("console.log"));
        Self {
            name,
            gpus,
            machine,
            directory,
            _patience: ExtraPatience::for_emulation(),
        }
    }

    /// Waits until the Node is Ready, has no taints and offers its GPUs.
    #[track_caller]
    pub fn wait_until_ready(&mut self, cluster: &Cluster) {
        let gpus = json!(self.gpus.to_string());
        wait_until(&format!("{} is ready", self.name), || {
            self.machine.assert_running();
            let node = cluster.get("node", self.name);
            let offers = node["status"]["allocatable"]["amd.com/gpu"] == gpus
                && node["spec"]["taints"].is_null();
            if offers && cluster.has_condition("node", self.name, "Ready") {
                Ok(())
            } else {
                Err(node)
            }
        });
    }

    /// Pulls the plug. The Node and its pods stay as they were last reported.
    pub fn switch_off(&mut self) {
        self.machine.kill();
    }

    /// While the device plugin fails to allocate, the kubelet rejects pods that ask for GPUs.
    pub fn set_allocation_fails(&self, fails: bool) {
        let file = self.directory.path().join("allocation-fails");
        if fails {
            fs::write(file, "")
        } else {
            fs::remove_file(file)
        }
        .expect("a change of the device plugin's state");
    }
}

impl Drop for RealNode {
    fn drop(&mut self) {
        if thread::panicking() {
            show_logs(self.name, self.directory.path());
        }
    }
}

/// Writes the files with which a machine becomes a node, and returns the node's name.
fn furnish(
    directory: &Path,
    number: usize,
    gpus: u32,
    credentials: &Credentials,
    api_server: &str,
) -> &'static str {
    let kubelet = User::KUBELETS[number - 1];
    let name = kubelet.name.trim_start_matches("system:node:");
    let write = |file: &str, content: &str| {
        fs::write(directory.join(file), content).expect("a writable scratch directory");
    };
    let mut kubeconfig = credentials.kubeconfig_for(kubelet.name, &credentials.token(kubelet));
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://{api_server}"));
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = json!("127.0.0.1");
    write("kubeconfig", &kubeconfig.to_string());
    write("kubelet.json", &kubelet_configuration().to_string());
    write("boot.sh", include_str!("boot.sh"));
    write("device_plugin.py", include_str!("device_plugin.py"));
    let variables = [
        format!(
            "NAME={name} GPUS={gpus} SUBNET={SUBNET} ADDRESS={SUBNET}.{}",
            20 + number
        ),
        format!("IMAGE={} EMPTY_REGISTRY={EMPTY_REGISTRY}", RealNode::IMAGE),
        format!("SERVICES={SERVICES}"),
    ];
    write("variables", &variables.join("\n"));
    name
}

/// The machine's `Daemon` shows its console.
fn show_logs(node: &str, directory: &Path) {
    for file in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = file.file_name().display().to_string();
        if name.ends_with(".log") && name != "console.log" {
            show_end_of_log(&format!("{node}'s {name}"), &file.path());
        }
    }
}

fn kubelet_configuration() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        // The machine has neither systemd nor iptables.
        "cgroupDriver": "cgroupfs",
        "makeIPTablesUtilChains": false,
        "enableServer": false,
        "healthzPort": 0,
        "clusterDomain": "cluster.local",
        "clusterDNS": [format!("{SERVICES}.10")],
        // A starved machine must not take its runtime for broken.
        "runtimeRequestTimeout": "10m",
    })
}

/// Each forward is an address in the machine, and the loopback address that it stands for.
fn network(forwards: &[(&str, &str)]) -> String {
    let mut network = format!("user,model=virtio-net-pci,restrict=on,ipv6=off,net={SUBNET}.0/24");
    for (inside, outside) in forwards {
        network += &format!(
            ",guestfwd=tcp:{inside}-cmd:image/busybox nc {}",
            outside.replace(':', " ")
        );
    }
    network
}
