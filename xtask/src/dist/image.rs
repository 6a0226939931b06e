//! The container image: an OCI archive with one layer from Debian's packages, and one with cede.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::VERSION;
use crate::debian::Debian;
use crate::files::{copy, files_under};
use crate::{output, run};

const RELEASE: &str = "trixie";
const PACKAGES: [&str; 2] = ["libc6", "ca-certificates"];
/// The chart runs it as this user too.
const USER: u32 = 65532;
const MEDIA_TYPE: &str = "application/vnd.oci.image";

/// `work` is a directory that this creates.
pub fn build(cede: &Path, work: &Path, archive: &Path) -> Result<()> {
    let [base, program, layout] = ["base", "program", "layout"].map(|name| work.join(name));
    lay_out_base(&Debian::open(RELEASE, &work.join("apt"))?, &base)?;
    copy(cede, &place(&program, "usr/local/bin/cede")?)?;
    let license = place(&program, "usr/share/doc/cede/LICENSE")?;
    copy(Path::new("LICENSE"), &license)?;

    let (mut layers, mut diff_ids) = (Vec::new(), Vec::new());
    for tree in [base, program] {
        let layer = tree.with_extension("tar");
        pack(&tree, &layer)?;
        diff_ids.push(format!("sha256:{}", sha256(&layer)?));
        run(Command::new("gzip").arg("--no-name").arg(&layer))?;
        let layer = tree.with_extension("tar.gz");
        layers.push(store(&layout, &layer, "layer.v1.tar+gzip")?);
    }
    let store_json = |kind: &str, document: Value| {
        let file = work.join(kind);
        fs::write(&file, document.to_string())?;
        store(&layout, &file, &format!("{kind}.v1+json"))
    };
    let config = store_json("config", configuration(&diff_ids))?;
    let mut manifest = store_json(
        "manifest",
        json!({"schemaVersion": 2, "mediaType": format!("{MEDIA_TYPE}.manifest.v1+json"), "config": config, "layers": layers}),
    )?;

    let name = format!("localhost/cede:{VERSION}");
    manifest["annotations"] =
        json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name});
    let index = json!({"schemaVersion": 2, "manifests": [manifest]});
    // `docker load` reads only this, unless Docker keeps its images in containerd.
    let layers = Vec::from_iter(layers.iter().map(blob));
    let for_docker = json!([{"Config": blob(&config), "RepoTags": [name], "Layers": layers}]);
    for (file, document) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", index),
        ("manifest.json", for_docker),
    ] {
        fs::write(layout.join(file), document.to_string())?;
    }
    pack(&layout, archive)
}

fn configuration(diff_ids: &[String]) -> Value {
    json!({
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "User": format!("{USER}:{USER}"),
            "Entrypoint": ["cede"],
            "Env": ["PATH=/usr/local/bin"],
            "Labels": {
                "org.opencontainers.image.title": "cede",
                "org.opencontainers.image.version": VERSION,
                "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
            },
        },
        "rootfs": {"type": "layers", "diff_ids": diff_ids},
    })
}

/// cede tells all times in UTC or at a fixed offset, so it needs no time zones.
fn lay_out_base(debian: &Debian, root: &Path) -> Result<()> {
    debian.unpack_alone(&PACKAGES, root)?;
    // The package leaves this bundle to its installation.
    let authorities = root.join("usr/share/ca-certificates");
    let mut certificates = files_under(&authorities)?;
    certificates.sort();
    let bundle = File::create(place(root, "etc/ssl/certs/ca-certificates.crt")?)?;
    output(Command::new("cat").args(certificates).stdout(bundle))?;
    fs::remove_dir_all(authorities)?;
    // cede converts text itself.
    fs::remove_dir_all(root.join("usr/lib/x86_64-linux-gnu/gconv"))?;

    // Scanners for vulnerabilities look here in an image that has no dpkg.
    for package in PACKAGES {
        let entry = place(root, &format!("var/lib/dpkg/status.d/{package}"))?;
        fs::write(entry, debian.describe(package)?)?;
    }
    let users = format!("root:x:0:0::/:\ncede:x:{USER}:{USER}::/tmp:\n");
    fs::write(root.join("etc/passwd"), users)?;
    fs::write(
        root.join("etc/group"),
        format!("root:x:0:\ncede:x:{USER}:\n"),
    )?;
    let temporary = root.join("tmp");
    fs::create_dir(&temporary)?;
    Ok(fs::set_permissions(
        temporary,
        Permissions::from_mode(0o1777),
    )?)
}

/// The path of a file under `root`, whose directories this creates.
fn place(root: &Path, file: &str) -> Result<PathBuf> {
    let path = root.join(file);
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    Ok(path)
}

/// Equal files give an equal archive, whoever packs them and when, and any user can read them.
fn pack(tree: &Path, archive: &Path) -> Result<()> {
    let mut names = Vec::new();
    for entry in fs::read_dir(tree)? {
        names.push(entry?.file_name());
    }
    names.sort();
    run(Command::new("tar")
        .current_dir(tree)
        .args(["--create", "--sort=name", "--mtime=@0", "--mode=a+rX"])
        .args(["--owner=0", "--group=0", "--numeric-owner", "--file"])
        .arg(archive)
        .args(names))
}

/// Moves a file among the layout's blobs, and returns its descriptor.
fn store(layout: &Path, file: &Path, kind: &str) -> Result<Value> {
    let descriptor = json!({
        "mediaType": format!("{MEDIA_TYPE}.{kind}"),
        "digest": format!("sha256:{}", sha256(file)?),
        "size": file.metadata()?.len(),
    });
    fs::rename(file, place(layout, &blob(&descriptor))?)?;
    Ok(descriptor)
}

/// Where in the layout a descriptor's file lies.
fn blob(descriptor: &Value) -> String {
    let digest = descriptor["digest"].as_str().unwrap_or_default();
    format!("blobs/{}", digest.replace(':', "/"))
}

fn sha256(file: &Path) -> Result<String> {
    let line = output(Command::new("sha256sum").stdin(File::open(file)?))?;
    let digest = line.split_whitespace().next();
    Ok(digest.context("sha256sum printed nothing")?.into())
}
