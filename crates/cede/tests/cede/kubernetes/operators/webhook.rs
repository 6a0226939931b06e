//! An operator's mutating webhook for new pods, on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::harness::{Cluster, crypto};

/// The pod as it is to be stored, or why it is refused.
pub type Mutation = fn(Value) -> Result<Value, String>;

/// Serves and registers a webhook for the pods that have `label`. The API server calls webhooks in
/// the order of their names. It is served until the tests end.
pub fn register(cluster: &Cluster, name: &str, label: &str, mutate: Mutation) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let tls = ServerConfig::builder_with_provider(Arc::new(crypto()))
        .with_safe_default_protocol_versions()
        .unwrap();
    let tls = tls
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key);
    let (tls, listener) = (
        Arc::new(tls.unwrap()),
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(),
    );
    let webhook = json!({
        "name": "pods.operator.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://{}", listener.local_addr().unwrap()), "caBundle": BASE64_STANDARD.encode(identity.cert.pem())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "objectSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]},
    });
    thread::spawn(move || {
        for connection in listener.incoming().flatten() {
            let stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), connection);
            // The API server may open a connection that it never uses.
            thread::spawn(move || answer(stream, mutate));
        }
    });
    cluster.create(json!({"kind": "MutatingWebhookConfiguration", "metadata": {"name": name}, "webhooks": [webhook]}));
}

fn answer(stream: StreamOwned<ServerConnection, TcpStream>, mutate: Mutation) -> io::Result<()> {
    let (mut reader, mut length) = (BufReader::new(stream), 0);
    for line in reader.by_ref().lines() {
        match line?.to_lowercase().split_once(": ") {
            Some(("content-length", value)) => length = value.parse().unwrap(),
            None if length > 0 => break,
            _ => {}
        }
    }
    let review: Value = serde_json::from_reader(reader.by_ref().take(length))?;
    let (uid, pod) = (&review["request"]["uid"], &review["request"]["object"]);
    let response = match mutate(pod.clone()) {
        Ok(mutated) => {
            let patch =
                BASE64_STANDARD.encode(serde_json::to_string(&json_patch::diff(pod, &mutated))?);
            json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch})
        }
        Err(why) => json!({"uid": uid, "allowed": false, "status": {"message": why}}),
    };
    let body =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string();
    let head = format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json\r\ncontent-length: {}",
        body.len()
    );
    write!(reader.get_mut(), "{head}\r\n\r\n{body}")?;
    reader.get_mut().flush()
}
