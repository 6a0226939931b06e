//! A real mail server, aiosmtpd, with a port for each kind of security.

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::port::Port;
use super::process::{Daemon, command, scratch_dir};
use super::wait::wait_until;

pub struct MailServer {
    pub starttls: Port,
    pub tls: Port,
    /// It offers a login and no TLS.
    pub plain: Port,
    /// What signed its certificate, in PEM.
    pub authority: String,
    daemon: Daemon,
    _directory: TempDir,
}

impl MailServer {
    /// Of the login `cede`.
    pub const PASSWORD: &str = "pa55-of-the-mailer";

    pub fn start() -> Self {
        let directory = scratch_dir();
        let (mut params, signer) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "mail");
        let authority = params.self_signed(&signer).unwrap().pem();
        let key = KeyPair::generate().unwrap();
        let own = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let certificate = own.signed_by(&key, &Issuer::new(params, signer)).unwrap();

        // Only the Python beside the program has its module.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let bin = std::env::split_paths(&path).find(|bin| bin.join("aiosmtpd").exists());
        let mut python = command(
            bin.expect("`cargo xtask test` installs aiosmtpd")
                .join("python3"),
        );
        python.args(["-c", include_str!("mail_server.py")]);
        for (name, pem) in [("cert", certificate.pem()), ("key", key.serialize_pem())] {
            std::fs::write(directory.path().join(name), pem).unwrap();
            python.arg(directory.path().join(name));
        }
        let ports = [(); 3].map(|()| Port::reserve());
        python.arg(Self::PASSWORD);
        python.args(ports.iter().map(|port| port.number().to_string()));
        let mut daemon = Daemon::start(python, &directory.path().join("mail.log"));
        wait_until("the mail server listens", || {
            daemon.assert_running();
            daemon.log().lines().any(|line| line == "listening")
        });
        let [starttls, tls, plain] = ports;
        Self {
            starttls,
            tls,
            plain,
            authority,
            daemon,
            _directory: directory,
        }
    }

    /// Settings that work, by STARTTLS, with users' names at `example.test`.
    pub fn spec(&self) -> Value {
        json!({
            "host": "127.0.0.1", "port": self.starttls.number(), "authority": self.authority,
            "username": "cede", "password": Self::PASSWORD, "from": "cede <cede@example.test>",
            "addresses": {"source": "Domain", "domain": "example.test"},
        })
    }

    pub fn mails(&self) -> Vec<Value> {
        let log = self.daemon.log();
        Vec::from_iter(
            log.lines()
                .filter_map(|line| serde_json::from_str(line).ok()),
        )
    }

    /// Waits for a mail to this address whose text has these words.
    #[track_caller]
    pub fn await_mail(&self, to: &str, words: &str) -> Value {
        wait_until(&format!("{to} has a mail with {words:?}"), || {
            let is_it = |mail: &Value| {
                mail["to"] == json!([to]) && mail["text"].to_string().contains(words)
            };
            self.mails()
                .into_iter()
                .find(is_it)
                .ok_or_else(|| self.mails())
        })
    }
}
