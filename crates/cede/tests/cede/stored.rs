//! What each released format stored must open whole. The files in `tests/stored` are never changed:
//! a release with a new format adds a folder.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::{cede, elements, text};
use crate::kubernetes::{World, merged};
use crate::machine::Lab;

fn saved(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/stored/1")
        .join(name)
}

#[test]
fn a_data_directory_of_format_1_opens_whole() {
    let lab = Lab::with(2, &[], |data| {
        fs::create_dir_all(data.join("logs")).unwrap();
        ["machine.db", "history.db", "logs/2.log"]
            .iter()
            .for_each(|name| _ = fs::copy(saved("data").join(name), data.join(name)).unwrap());
    });
    let read = |args: &[&str]| lab.cede(&[args, &["-o", "json"]].concat()).json();
    let victim = &lab.queue()[0];
    assert_eq!(
        json!([
            victim["workload"],
            victim["reason"],
            victim["interruptions"]
        ]),
        json!(["vision/job/victim", "SuspendedByOwner", 1])
    );
    assert_eq!(
        (lab.exit_code("hotfix"), lab.log("hotfix", 1)),
        (7, vec!["patched".to_owned()])
    );
    assert_eq!(
        read(&["projects"])[1]["spec"]["members"],
        json!([{"group": "vision-team"}])
    );
    assert_eq!(read(&["reservations"])[0]["status"]["phase"], "Upcoming");
    let record = &read(&["preemptions", "--since", "2026-01-01"])[0];
    assert_eq!(
        json!([
            record["class"],
            record["outcome"],
            record["victims"][0]["workload"]
        ]),
        json!(["urgent", "PreemptorRunning", "vision/job/victim"])
    );
    assert_has(
        &read(&["audit", "--since", "2026-01-01"]).to_string(),
        "Detection models",
    );
    let by_user = read(&["usage", "--since", "2026-01-01", "--by", "user"]);
    let unknown = &by_user["rows"][0];
    assert_eq!(unknown["label"], "(unknown user)");
    assert!(unknown["held_gpu_milliseconds"].as_u64() > Some(0));
    assert_has(
        &read(&["history", "--since", "2026-01-01"]).to_string(),
        "hotfix",
    );
}

#[test]
fn cluster_objects_of_format_1_are_accepted_and_understood() {
    let file = saved("cluster.json");
    let plan = cede(&["plan", "-f", file.to_str().unwrap(), "-o", "json"]).json();
    assert_eq!(json!([plan["start"], plan["preempt"]]), json!([[], []]));
    // Only its Ticket knows this.
    assert_has(
        text(&plan["wait"][0]["message"]),
        "gave back borrowed quota",
    );

    let world = World::new(&[4], &[]);
    let objects: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    for object in elements(&objects["items"])
        .iter()
        .filter(|object| object["apiVersion"] == "cede.dev/v1alpha1")
    {
        let (kind, is_ticket) = (text(&object["kind"]), object["kind"] == "Ticket");
        let new = merged(
            object.clone(),
            json!({"metadata": {"uid": null, "resourceVersion": null}}),
        );
        let path = world
            .api()
            .collection(kind, text(&object["metadata"]["namespace"]))
            .unwrap();
        let stored = world
            .api()
            .post(
                &format!(
                    "{path}?fieldValidation=Strict{}",
                    if is_ticket { "&dryRun=All" } else { "" }
                ),
                &new,
            )
            .unwrap();
        assert_eq!(stored["spec"], object["spec"]);
        assert!(
            !is_ticket || stored["status"] == object["status"],
            "{stored}"
        );
        if kind == "Project" {
            world.await_gating(text(&object["metadata"]["name"]));
        }
    }
}
