//! MIG slices beside whole cards, as `programs/nvidia.c` plays them.

use std::fs;

use super::nvidia::serve_stand_in_with;
use crate::assert_has;
use crate::exporter::Exporter;
use crate::harness::{wait_until, wait_until_eq};

#[test]
fn jobs_get_slices_by_their_profile_and_are_counted_and_stopped_as_their_holders() {
    // The third card has one 3g.40gb, in GPU instance 1, and four 1g.10gb, in instances 3 to 6.
    let exporter = Exporter::start();
    let url = exporter.url();
    let flags = ["--gpu-metrics-url", &url, "--gpu-metrics-interval", "100ms"];
    let (lab, driver) = serve_stand_in_with(&[("version", 595), ("mig", 3)], &flags);
    let capacity = || lab.cede(&["capacity", "-o", "json"]).json()["total"].clone();
    assert_eq!(capacity()["installed"], 3);
    let cards_of = |id: &str| lab.log(id, 1)[0].split_once(' ').unwrap().1.to_owned();
    let slice = |instance: u32| format!("MIG-ab000000-0000-0000-0000-00000000000{instance}");

    // A job that takes any model gets a card while there is one. One of two GPUs never gets slices.
    lab.submit_lasting("default/any", "");
    assert!(cards_of("any").starts_with("GPU-"));
    lab.submit_lasting("default/pair", "--gpus 2");
    lab.submit_lasting("default/whole", "--gpu-models whole --priority high");
    assert!(cards_of("whole").starts_with("GPU-"));
    lab.submit_lasting("default/rest", "--freezable --priority low");
    assert_eq!(cards_of("rest"), slice(1));
    lab.await_running(&["default/any", "default/rest", "default/whole"]);

    // Half a card has room for three sevenths.
    lab.project("a", "{limit: {gpus: 0.5}}");
    lab.submit_lasting("a/two", "--gpus 2 --gpu-models 1g.10gb");
    assert_eq!(cards_of("a/two"), [slice(3), slice(4)].join(","));
    lab.submit_lasting("a/third", "--gpu-models 1g.10gb");
    assert_eq!(cards_of("a/third"), slice(5));
    lab.submit_lasting("a/fourth", "--gpu-models 1g.10gb");
    wait_until_eq("its reason", "QuotaExhausted", || {
        lab.why("a/fourth")["reason"].clone()
    });

    lab.submit_lasting("default/urgent", "--gpu-models 3g.40gb --priority high");
    assert_eq!(cards_of("urgent"), slice(1));
    assert!(lab.log("rest", 2).concat().ends_with(&slice(6)));
    let fate = wait_until("the stop is on the record", || {
        let record = lab.cede(&["preemptions", "-o", "json"]).json();
        record[0]["fates"][0]["message"].as_str().map(String::from)
    });
    assert_has(&fate, "cannot copy GPU memory out of a MIG slice");
    assert!(!driver.path().join("calls").exists());
    for id in ["rest", "pair", "a/fourth"] {
        lab.cede(&["cancel", id]).success();
    }

    // NVML says that the card is busy, and the exporter that this one slice is not.
    exporter.say("DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu=\"2\",GPU_I_ID=\"5\"} 0\n".to_owned());
    let rule = "{enabled: true, policy: Always, threshold: 10, timer: 1s, vendors: [nvidia]}";
    lab.project("a", &format!("{{idlePreemption: {rule}}}"));
    wait_until_eq("its reason", "Parked", || {
        lab.why("a/third")["reason"].clone()
    });
    assert_eq!(lab.why("a/two")["phase"], "Running");

    // A slice goes out of service alone, or with all of its card.
    let disabled = || {
        let cards = lab.cede(&["cards", "-o", "json"]).json();
        let cards = cards.as_array().unwrap().iter();
        let cards = cards.filter(|card| card["out_of_service"].is_object());
        Vec::from_iter(cards.map(|card| card["card"].as_str().unwrap().to_owned()))
    };
    lab.cede(&["cards", "disable", "2/6"]).success();
    assert_eq!(disabled(), ["2/6"]);
    lab.cede(&["cards", "disable", "2"]).success();
    assert_eq!(disabled(), ["2/1", "2/3", "2/4", "2/5", "2/6"]);
    assert_has(
        &lab.cede(&["cards", "enable", "2/6"]).failure(),
        "as a whole",
    );
    lab.cede(&["cards", "enable", "2"]).success();
    assert!(disabled().is_empty());

    // A slice that is removed stops its holder, and is not handed out again.
    fs::write(driver.path().join("removed"), "3").unwrap();
    lab.await_running(&["default/any", "default/urgent", "default/whole"]);
    lab.submit_lasting("default/next", "--gpu-models 1g.10gb");
    assert_eq!(cards_of("next"), slice(4));
}
