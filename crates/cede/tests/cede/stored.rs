//! What each released format stored must open whole. The files in `tests/stored` are never changed:
//! a release with a new format adds a folder.

mod upgrade;

use std::fs::{self, File};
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

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_tree(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}

/// When its server stopped, `failed` had ended, `steady` and `meanwhile` ran on the two cards, and
/// `next` waited for both. Then `meanwhile` exited. The test stands in for `steady`'s supervisor.
#[test]
fn a_data_directory_of_format_1_opens_whole_with_runs_under_way() {
    let mut lock = None;
    let lab = Lab::with(2, &[], |data| {
        copy_tree(&saved("running"), data);
        let held = lock.insert(File::open(data.join("runs/2/lock")).unwrap());
        held.lock().unwrap();
    });
    // The lab waits for every run's lock when it is dropped, so this must be dropped first.
    let lock = lock;
    assert_eq!(
        ["failed", "meanwhile"].map(|job| lab.exit_code(job)),
        [7, 5]
    );
    assert_eq!(lab.log("meanwhile", 2), ["began", "diverged"]);
    lab.await_running(&["default/steady"]);
    let why = lab.cede(&["why", "next", "-o", "json"]).json();
    assert_eq!(why["reason"], "ClusterFull");
    let tail = lab.cede(&["logs", "--tail", "1", "steady"]).success();
    assert_eq!(tail, "epoch 2\n");

    lab.submit(
        "default/beside",
        "--priority high",
        "echo $CUDA_VISIBLE_DEVICES",
    );
    assert_eq!(lab.log("beside", 1), ["1"], "the old run keeps card 0");
    lab.submit("default/report", "--after steady", "true");

    let run = lab.data_dir.join("runs/2");
    assert_eq!(fs::read(run.join("stop")).unwrap(), b"0");
    let exit = json!({"code": 0, "stopped": false, "at": jiff::Timestamp::now()});
    fs::write(run.join("exit"), exit.to_string()).unwrap();
    drop(lock);
    let codes = ["steady", "next", "report"].map(|job| lab.exit_code(job));
    assert_eq!(codes, [0; 3]);
    assert_eq!(lab.log("steady", 2), ["epoch 1", "epoch 2"]);
    assert_eq!(lab.log("next", 1), ["seed 41 on 0,1"]);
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
