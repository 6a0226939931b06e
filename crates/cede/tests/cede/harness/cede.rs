//! The real `cede` binary.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;
use std::time::Duration;

use reqwest::blocking::Client;
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::api::http_client;
use super::cluster::{Caller, Cluster};
use super::port::Port;
use super::process::{self, Daemon, Output, scratch_dir};
use super::wait::wait_until;

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/helm/cede");
const BINARY: &str = env!("CARGO_BIN_EXE_cede");

/// `cede` with no cluster, to be given arguments and passed to `run` or `Daemon::start`.
pub fn cede_command() -> Command {
    process::command(BINARY)
}

/// Runs `cede` with no cluster.
pub fn cede(args: &[&str]) -> Output {
    process::run(cede_command().args(args), "")
}

impl Caller {
    pub fn cede(&self, args: &[&str]) -> Output {
        process::run(self.command(BINARY).args(args), "")
    }

    /// Starts `cede serve --kubernetes` with this caller's rights, and does not wait for it. In
    /// `flags`, `{listen}` stands for its address.
    pub fn spawn_server(&self, flags: &[&str]) -> Server {
        self.spawn_server_of(Path::new(BINARY), flags)
    }

    pub fn spawn_server_of(&self, binary: &Path, flags: &[&str]) -> Server {
        let (directory, listen, webhook) = (scratch_dir(), Port::reserve(), Port::reserve());
        let data_dir = directory.path().join("data");
        let mut command = self.command(binary);
        command
            .args(["serve", "--kubernetes", "--data-dir"])
            .arg(&data_dir);
        command.args([
            "--listen",
            &listen.to_string(),
            "--webhook-listen",
            &webhook.to_string(),
        ]);
        command
            .args(["--webhook-url", &format!("https://{webhook}")])
            .args((flags.iter()).map(|flag| flag.replace("{listen}", &listen.to_string())));
        Server {
            daemon: Daemon::start(command, &directory.path().join("cede.log")),
            http: http_client(Vec::new()).build().expect("an HTTP client"),
            data_dir,
            listen,
            webhook,
            _directory: directory,
        }
    }
}

impl Cluster {
    /// Runs `cede` as the administrator.
    pub fn cede(&self, args: &[&str]) -> Output {
        self.admin().cede(args)
    }

    #[track_caller]
    pub fn install_cede(&self) {
        self.cede(&["install"]).success();
    }

    /// Starts `cede serve --kubernetes` with the chart's rights and these further flags, and waits
    /// until it is scheduling.
    #[track_caller]
    pub fn serve(&self, flags: &[&str]) -> Server {
        let mut server = self.as_the_chart_runs_it().spawn_server(flags);
        server.wait_until_ready();
        server
    }

    /// The chart's service account, with only the chart's rights.
    #[track_caller]
    fn as_the_chart_runs_it(&self) -> Caller {
        static RIGHTS: LazyLock<String> = LazyLock::new(|| {
            let kinds = r#"--set-json=workloadKinds=[{"apiGroups": ["example.com"], "resources": ["sweeps"]}]"#;
            let args = [
                "template",
                "cede",
                CHART,
                "-n",
                "cede-system",
                "--show-only=templates/rbac.yaml",
                kinds,
            ];
            process::run(process::command("helm").args(args), "").success()
        });
        self.apply(&*RIGHTS);
        self.as_the_charts_account()
    }

    /// The same, where the chart is installed already.
    #[track_caller]
    pub fn as_the_charts_account(&self) -> Caller {
        let needs = [
            ["", "", "nodes", "list"],
            ["coordination.k8s.io", "cede-system", "leases", "create"],
        ];
        for [group, namespace, resource, verb] in needs {
            let attributes =
                json!({"group": group, "namespace": namespace, "resource": resource, "verb": verb});
            let spec = json!({"user": "system:serviceaccount:cede-system:cede", "resourceAttributes": attributes});
            let review = json!({"kind": "SubjectAccessReview", "spec": spec});
            wait_until("the chart's rights are in force", || {
                self.create(review.clone())["status"]["allowed"] == true
            });
        }
        self.as_service_account("cede-system/cede")
    }
}

/// A running `cede serve`, which is killed when dropped.
#[must_use = "the server is killed when dropped"]
pub struct Server {
    pub daemon: Daemon,
    pub http: Client,
    pub data_dir: PathBuf,
    pub listen: Port,
    pub webhook: Port,
    _directory: TempDir,
}

impl Server {
    /// The URL of a path, such as `/readyz`, on `--listen`.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.listen)
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        wait_until("cede is ready", || {
            self.daemon.assert_running();
            self.http
                .get(self.url("/readyz"))
                .timeout(Duration::from_secs(5))
                .send()?
                .error_for_status()
                .map(drop)
        });
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.daemon.kill();
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.daemon.signal(Signal::TERM);
        wait_until("cede has shut down", || self.daemon.exit_status())
    }

    #[track_caller]
    pub fn pause(&mut self) {
        self.daemon.signal(Signal::STOP);
    }

    #[track_caller]
    pub fn unpause(&mut self) {
        self.daemon.signal(Signal::CONT);
    }

    /// Kills it if it runs, starts it with the same ports and data, and waits until it is
    /// scheduling.
    #[track_caller]
    pub fn restart(&mut self) {
        self.daemon.restart();
        self.wait_until_ready();
    }
}
