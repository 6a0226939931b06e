//! The keys, users and kubeconfigs of one control plane.

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use rcgen::KeyPair;
use serde_json::{Value, json};

use super::api::crypto;

/// Someone in the API server's token file. All but `ADMIN` and the kubelets start with no rights.
#[derive(Clone, Copy, Debug)]
pub struct User {
    pub name: &'static str,
    pub group: &'static str,
}

impl User {
    pub const ADMIN: Self = Self {
        name: "admin",
        group: "system:masters",
    };
    pub const MEMBER_A: Self = Self {
        name: "member-a",
        group: "team-a",
    };
    pub const MEMBER_B: Self = Self {
        name: "member-b",
        group: "team-b",
    };
    pub const OUTSIDER: Self = Self {
        name: "outsider",
        group: "visitors",
    };
    /// Those of the real nodes.
    pub(super) const KUBELETS: [Self; 2] = [
        Self {
            name: "system:node:real-1",
            group: "system:nodes",
        },
        Self {
            name: "system:node:real-2",
            group: "system:nodes",
        },
    ];
    const ALL: [Self; 6] = [
        Self::ADMIN,
        Self::MEMBER_A,
        Self::MEMBER_B,
        Self::OUTSIDER,
        Self::KUBELETS[0],
        Self::KUBELETS[1],
    ];
}

pub struct Credentials {
    directory: PathBuf,
    pub url: String,
    /// The API server's self-signed certificate, in PEM.
    pub certificate: String,
    /// In every token, so that other users of this machine cannot guess one.
    secret: String,
}

impl Credentials {
    /// Writes the files that the API server's flags name, and a kubeconfig for each user. `service`
    /// is the address of the Service `kubernetes`.
    pub fn create(directory: &Path, url: String, service: &str) -> Self {
        let addresses = ["127.0.0.1", service].map(String::from);
        let serving = rcgen::generate_simple_self_signed(addresses).expect("a certificate");
        let signing = KeyPair::generate().expect("a key");
        let mut random = [0; 18];
        crypto()
            .secure_random
            .fill(&mut random)
            .expect("random bytes");
        let secret = BASE64_URL_SAFE_NO_PAD.encode(random);
        let credentials = Self {
            directory: directory.to_owned(),
            url,
            certificate: serving.cert.pem(),
            secret,
        };

        let line = |user: User| {
            format!(
                "{},{1},{1},{2}\n",
                credentials.token(user),
                user.name,
                user.group
            )
        };
        credentials.write("tokens.csv", &User::ALL.map(line).concat());
        credentials.write("serving.crt", &credentials.certificate);
        credentials.write("serving.key", &serving.signing_key.serialize_pem());
        credentials.write("service-accounts.key", &signing.serialize_pem());
        credentials.write("service-accounts.pub", &signing.public_key_pem());
        for user in User::ALL {
            credentials.write_kubeconfig(user.name, &credentials.token(user));
        }
        credentials
    }

    pub fn token(&self, user: User) -> String {
        format!("{}-{}", user.name, self.secret)
    }

    pub fn kubeconfig(&self, user: User) -> PathBuf {
        self.directory.join(format!("{}.kubeconfig", user.name))
    }

    pub fn write_kubeconfig(&self, name: &str, token: &str) -> PathBuf {
        self.write(
            &format!("{name}.kubeconfig"),
            &self.kubeconfig_for(name, token).to_string(),
        )
    }

    pub fn kubeconfig_for(&self, name: &str, token: &str) -> Value {
        let authority = BASE64_STANDARD.encode(&self.certificate);
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority-data": authority}}],
            "users": [{"name": name, "user": {"token": token}}],
        })
    }

    fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.directory.join(name);
        fs::write(&path, content).expect("a writable scratch directory");
        path
    }
}
