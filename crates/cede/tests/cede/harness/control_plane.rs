//! The real etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::api::Api;
use super::credentials::{Credentials, User};
use super::port::Port;
use super::process::{self, Daemon, scratch_dir};
use super::wait::wait_until;

pub(super) const CONTROLLERS: &[&str] = &[
    "clusterrole-aggregation-controller",
    "cronjob-controller",
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "resourceclaim-controller",
    "resourcequota-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
    "statefulset-controller",
    "ttl-after-finished-controller",
];

pub(super) const CLIENT_FLAGS: &[&str] = &[
    "--kubeconfig=admin.kubeconfig",
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=1000",
    "--kube-api-burst=2000",
];

pub(super) const API_SERVER_FLAGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    "--service-cluster-ip-range=127.100.0.0/24",
    "--authorization-mode=Node,RBAC",
    "--token-auth-file=tokens.csv",
    "--tls-cert-file=serving.crt",
    "--tls-private-key-file=serving.key",
    "--service-account-issuer=https://127.0.0.1",
    "--service-account-key-file=service-accounts.pub",
    "--service-account-signing-key-file=service-accounts.key",
    "--enable-admission-plugins=ExtendedResourceToleration",
];

const NO_CLAIMS: &str = "--feature-gates=DynamicResourceAllocation=false";

const GKE_ADMISSION: &str = "
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}]
";

#[derive(Clone, Copy)]
pub enum Variant {
    /// It never notices that a node is silent, since stand-in kubelets send no heartbeats.
    Usual,
    /// It taints a silent node and evicts its pods, so it is for real nodes only.
    WatchesNodes,
    /// The same, but it evicts them after 30 seconds, which is before cede would stop them.
    WatchesNodesImpatiently,
    /// The usual, but as on GKE a pod of a system class needs a ResourceQuota for that class in its
    /// namespace.
    RationsSystemClasses,
    /// The usual, but as before Kubernetes 1.34 it does not serve resource.k8s.io/v1.
    WithoutClaims,
}

impl Variant {
    pub(super) fn api_server_flags(self) -> &'static [&'static str] {
        // That plugin taints each new node, and only the node lifecycle controller would lift the
        // taint.
        const NO_TAINTS: &str = "--disable-admission-plugins=TaintNodesByCondition";
        match self {
            Self::Usual => &[NO_TAINTS],
            Self::WithoutClaims => &[
                NO_TAINTS,
                NO_CLAIMS,
                "--runtime-config=resource.k8s.io/v1=false",
            ],
            Self::WatchesNodes => &[],
            Self::WatchesNodesImpatiently => &["--default-unreachable-toleration-seconds=30"],
            Self::RationsSystemClasses => &[
                NO_TAINTS,
                "--admission-control-config-file=gke-admission.yaml",
            ],
        }
    }

    /// For the controller manager and the scheduler.
    fn client_flags(self) -> Vec<&'static str> {
        let gates: &[&str] = match self {
            Self::WithoutClaims => &[NO_CLAIMS],
            _ => &[],
        };
        [CLIENT_FLAGS, gates].concat()
    }

    fn controllers(self) -> &'static [&'static str] {
        match self {
            Self::Usual | Self::RationsSystemClasses | Self::WithoutClaims => &[],
            Self::WatchesNodes | Self::WatchesNodesImpatiently => {
                &["node-lifecycle-controller", "taint-eviction-controller"]
            }
        }
    }
}

pub struct ControlPlane {
    pub scheduler: Daemon,
    pub controller_manager: Daemon,
    pub api_server: Daemon,
    pub etcd: Daemon,
    pub api: Api,
    pub credentials: Credentials,
    pub etcd_url: String,
    _ports: [Port; 3],
    pub directory: TempDir,
}

impl ControlPlane {
    pub fn start() -> Self {
        Self::start_with(Variant::Usual)
    }

    pub fn start_with(variant: Variant) -> Self {
        let directory = scratch_dir();
        let home = directory.path();
        let [api_port, client_port, peer_port] = [(); 3].map(|()| Port::reserve());
        let credentials = Credentials::create(home, format!("https://{api_port}"), "127.100.0.1");
        let api = Api::new(
            &credentials.url,
            &credentials.certificate,
            &credentials.token(User::ADMIN),
        );
        let etcd_url = format!("http://{client_port}");

        let mut etcd = start_etcd(home, &etcd_url, &format!("http://{peer_port}"));
        fs::write(home.join("gke-admission.yaml"), GKE_ADMISSION)
            .expect("a writable scratch directory");
        let addresses = [
            format!("--etcd-servers={etcd_url}"),
            format!("--secure-port={}", api_port.number()),
        ];
        let mut api_server = start(
            home,
            "kube-apiserver",
            &[API_SERVER_FLAGS, variant.api_server_flags()].concat(),
            &addresses,
        );
        wait_until("the API server is ready", || {
            etcd.assert_running();
            api_server.assert_running();
            api.is_ready()
        });
        let controllers = [CONTROLLERS, variant.controllers()].concat().join(",");
        let controllers = [
            format!("--controllers={controllers}"),
            "--root-ca-file=serving.crt".into(),
        ];
        let flags = variant.client_flags();
        let mut plane = Self {
            controller_manager: start(home, "kube-controller-manager", &flags, &controllers),
            scheduler: start(home, "kube-scheduler", &flags, &[]),
            api_server,
            etcd,
            api,
            credentials,
            etcd_url,
            _ports: [api_port, client_port, peer_port],
            directory,
        };
        plane.wait_for_controllers();
        plane
    }

    /// Kills the API server if it runs, starts it on the same port and data, and waits until it is
    /// ready.
    pub fn restart_api_server(&mut self) {
        self.api_server.restart();
        wait_until("the API server is ready again", || {
            self.api_server.assert_running();
            self.api.is_ready()
        });
    }

    fn wait_for_controllers(&mut self) {
        for namespace in ["default", "kube-system", "kube-public", "kube-node-lease"] {
            for object in ["serviceaccounts/default", "configmaps/kube-root-ca.crt"] {
                wait_until(
                    "the controllers have furnished the built-in namespaces",
                    || {
                        self.controller_manager.assert_running();
                        self.scheduler.assert_running();
                        self.api
                            .get(&format!("/api/v1/namespaces/{namespace}/{object}"))
                    },
                );
            }
        }
    }
}

fn start_etcd(home: &Path, client_url: &str, peer_url: &str) -> Daemon {
    // A lone member still waits out an election timeout before it serves.
    let flags = [
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        "--heartbeat-interval=20",
        "--election-timeout=100",
    ];
    let addresses = [
        format!("--listen-client-urls={client_url}"),
        format!("--advertise-client-urls={client_url}"),
        format!("--listen-peer-urls={peer_url}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        format!("--initial-cluster=default={peer_url}"),
    ];
    start(home, "etcd", &flags, &addresses)
}

fn start(home: &Path, program: &str, fixed_flags: &[&str], flags: &[String]) -> Daemon {
    let mut command = process::command(program);
    // Trades memory for the CPU time of collecting garbage.
    command
        .env("GOGC", "400")
        .current_dir(home)
        .args(fixed_flags)
        .args(flags);
    Daemon::start(command, &home.join(format!("{program}.log")))
}
