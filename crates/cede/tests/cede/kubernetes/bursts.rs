//! Many like Jobs at once, some of which get a head start.

use serde_json::json;

use super::World;
use crate::harness::{Job, Pods, wait_until};

/// Submits Jobs `a/STEM-N` that request nothing, until one is stored unsuspended. Returns their
/// names, that one's last.
pub fn until_a_head_start(world: &World, stem: &str) -> Vec<String> {
    let mut names = Vec::new();
    wait_until("a Job gets a head start", || {
        (0..4).any(|_| {
            names.push(format!("a/{stem}-{}", names.len()));
            world.create(Job::new(&names[names.len() - 1]))["spec"]["suspend"] == false
        })
    });
    names
}

#[test]
fn a_head_start_skips_the_suspension_and_never_the_engine() {
    let world = World::new(&[1], &[("a", 1)]);
    let set_cordon =
        |is_on: bool| world.patch("node", "n1", json!({"spec": {"unschedulable": is_on}}));
    let finish = |names: &[String]| names.iter().for_each(|name| world.finish_job(name));

    let names = until_a_head_start(&world, "first");
    assert!(names.len() > 8, "{names:?}");
    finish(&names);
    let conditions = &world.get("job", &names[names.len() - 1])["status"]["conditions"];
    assert!(
        !conditions.to_string().contains("Suspended"),
        "{conditions}"
    );

    // The room goes while the forecast still stands. On a slow machine that takes several tries.
    let mut tries = 0;
    let late = wait_until("a Job has a head start and no room", || {
        tries += 1;
        let names = until_a_head_start(&world, &format!("try{tries}"));
        set_cordon(true);
        let name = format!("a/late{tries}");
        let has_head_start = world.create(Job::new(&name))["spec"]["suspend"] == false;
        let id = name.replace('/', "/job/");
        let phase = wait_until("it has a Ticket", || {
            world.ticket(&id)["phase"].as_str().map(String::from)
        });
        if has_head_start && phase == "Waiting" {
            return Some(name);
        }
        set_cordon(false);
        finish(&[names, vec![name]].concat());
        None
    });
    wait_until("it is suspended, and has no pod", || {
        world.has_condition("job", &late, "Suspended")
            && world.pods(&Pods::of_job(&late)).is_empty()
    });
    set_cordon(false);
    world.finish_job(&late);
    assert!(world.get("job", &late)["status"]["failed"].is_null());
}
