//! A cluster inside one emulated machine: a real node with its own control plane, kube-proxy and
//! CoreDNS. There the API server can reach a pod through a Service. The machine has no network
//! device, so the test works through scripts.

use std::fs;
use std::path::Path;
use std::thread;

use serde_json::{Value, json};

use super::super::control_plane::{API_SERVER_FLAGS, CLIENT_FLAGS, CONTROLLERS, Variant};
use super::super::credentials::Credentials;
use super::super::process::scratch_dir;
use super::super::wait::{ExtraPatience, wait_until};
use super::{Guest, SERVICES, furnish, show_logs};

const API_SERVER: &str = "127.0.0.1:6443";

/// While the machine is busy, its clock counts a nanosecond for each instruction. So however slow
/// the emulation is, no lease or probe times out.
const QEMU_FLAGS: [&str; 4] = ["-m", "4096", "-icount", "shift=0"];

/// Its scripts have `kubectl` and `helm`, with an administrator's rights.
pub struct WholeCluster {
    pub guest: Guest,
    pub node: &'static str,
    _patience: ExtraPatience,
}

impl WholeCluster {
    /// Waits until its node offers these many GPUs.
    pub fn boot(gpus: u32, shared: &Path) -> Self {
        let directory = scratch_dir();
        let home = directory.path();
        let url = format!("https://{API_SERVER}");
        let credentials = Credentials::create(home, url, &format!("{SERVICES}.1"));
        let node = furnish(home, 1, gpus, &credentials, API_SERVER);
        fs::write(home.join("flags"), flags()).unwrap();
        let script = include_str!("whole_cluster.sh");
        fs::write(home.join("whole_cluster.sh"), script).unwrap();

        let mut cluster = Self {
            guest: Guest::boot(directory, shared, &QEMU_FLAGS),
            node,
            _patience: ExtraPatience::for_emulation(),
        };
        cluster.await_object(&format!("/api/v1/nodes/{node}"), |node| {
            node["status"]["allocatable"]["amd.com/gpu"] == json!(gpus.to_string())
        });
        cluster
    }

    /// Waits until the API server has something at this path of which `holds` is true.
    #[track_caller]
    pub fn await_object(&mut self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_until(&format!("{path} is as expected"), || {
            let answer = self
                .guest
                .sh(&format!("wget -qO- 'http://127.0.0.1:8001{path}'"));
            match serde_json::from_str(&answer.stdout) {
                Ok(object) if holds(&object) => Ok(object),
                _ => Err(answer),
            }
        })
    }

    /// `kubectl apply`, until it succeeds.
    #[track_caller]
    pub fn apply(&mut self, manifest: impl Into<Value>) {
        let manifest = manifest.into();
        let script = format!("kubectl apply --validate=false -f - <<'END'\n{manifest}\nEND");
        self.guest.until(&script);
    }
}

impl Drop for WholeCluster {
    fn drop(&mut self) {
        if thread::panicking() {
            show_logs(self.node, self.guest.directory.path());
        }
    }
}

/// The variables of `whole_cluster.sh`. Of two values for a flag, the later holds.
fn flags() -> String {
    let api_server = [API_SERVER_FLAGS, Variant::Usual.api_server_flags()].concat();
    let [api_server, client] = [&api_server, CLIENT_FLAGS].map(|flags| flags.join(" "));
    let controllers = CONTROLLERS.join(",");
    format!(
        "API_SERVER={API_SERVER}
        API_SERVER_FLAGS='{api_server} --etcd-servers=http://127.0.0.1:2379 --service-cluster-ip-range={SERVICES}.0/24'
        CONTROLLER_FLAGS='{client} --root-ca-file=serving.crt --controllers={controllers},endpointslice-controller'
        SCHEDULER_FLAGS='{client}'\n"
    )
}
