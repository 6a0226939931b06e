//! A real Kubernetes control plane on loopback, stand-in or real kubelets, and the real `cede`
//! binary.
//!
//! ```ignore
//! let cluster = Cluster::lease();
//! cluster.add_node(Node::new("n1").gpus(4));
//! cluster.install_cede();
//! let _server = cluster.serve(&[]);
//! cluster.apply(Project::new("vision").quota("gpus", 4));
//! cluster.wait_for("serviceaccount", "vision/default");
//! cluster.apply(Job::new("vision/train").gpus(2).priority("high"));
//! cluster.wait_for_running_jobs(&["vision/train"]);
//! cluster.finish_job("vision/train");
//! ```

#![allow(
    dead_code,
    unused_imports,
    reason = "each binary that includes the harness uses a part of it"
)]

mod api;
mod browser;
mod cede;
mod cluster;
mod control_plane;
mod credentials;
pub mod devices;
mod kubelets;
mod mail_server;
mod manifests;
mod notifications;
mod pool;
mod port;
mod postgres;
mod process;
mod provider;
mod real_node;
mod receiver;
mod wait;

pub use self::api::{Api, ApiError, crypto, elements, http_client, text};
pub use self::browser::Browser;
pub use self::cede::{CHART, Server, cede, cede_command};
pub use self::cluster::{Caller, Cluster};
pub use self::control_plane::Variant;
pub use self::credentials::User;
pub use self::kubelets::{Kubelet, Pods, Stop};
pub use self::mail_server::MailServer;
pub use self::manifests::{Job, Node, PriorityClass, Project, Tenant};
pub use self::notifications::{Notifications, assert_keeps_secrets};
pub use self::port::Port;
pub use self::postgres::Postgres;
pub use self::process::{Daemon, Output, command, run, scratch_dir};
pub use self::provider::Provider;
pub use self::real_node::{Guest, RealNode, WholeCluster};
pub use self::receiver::Receiver;
pub use self::wait::{wait_until, wait_until_eq};
