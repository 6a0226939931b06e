//! Notifications on a cluster, with the chart's rights and two replicas.

use serde_json::{Value, json};

use super::World;
use crate::harness::{
    Cluster, Job, MailServer, Notifications, Project, Receiver, User, assert_keeps_secrets,
    wait_until,
};

#[test]
fn only_the_leader_sends_its_successor_repeats_nothing_and_a_purge_takes_the_secret() {
    let (server, receiver) = (MailServer::start(), Receiver::start());
    let mut world = World::on(Cluster::dedicated(), &[1], &[("rival", 1)], &[]);
    world.add_project(Project::new("a").spec(json!({"members": [{"group": "team-a"}]})));
    let mut follower = world.serve(&[]);
    let submitter = world.as_user(User::MEMBER_A);
    let [administrator, member, outsider] = [User::ADMIN, User::MEMBER_A, User::OUTSIDER]
        .map(|user| Notifications::new(&follower.listen, &world.as_user(user).token));
    administrator.patch("/mail", server.spec());
    administrator.add_webhook(&receiver, "all", json!({"allProjects": true}));
    assert_eq!(outsider.call("PATCH", "/mine", json!({})).0, 403);
    assert_eq!(member.call("PATCH", "/mail", json!({})).0, 403);

    // A member through a group, who has never opened the console.
    wait_until("the member is bound", || {
        let applied = submitter.apply(Job::new("a/train").gpus(1).priority("low"));
        applied.status.success()
    });
    world.await_phase("a/job/train", "Running");
    world.run([Job::new("rival/urgent").gpus(1).priority("high")]);
    let mail = server.await_mail(
        "member-a@example.test",
        "a/job/train was preempted by another project's work",
    );
    assert!(!mail.to_string().contains("rival"), "{mail}");
    receiver.await_item("all", "preempted", "by", "rival/job/urgent");

    assert!(world.server.terminate().success());
    follower.wait_until_ready();
    world.finish_job("rival/urgent");
    let ended = receiver.await_item("all", "ended", "workload", "rival/job/urgent");
    assert_eq!(ended["outcome"], "Succeeded");
    receiver.await_item("all", "resumed", "workload", "a/job/train");
    assert!(follower.terminate().success());
    assert_eq!((receiver.posts("all").len(), server.mails().len()), (3, 1));
    assert_keeps_secrets(&(world.server.daemon.log() + &follower.daemon.log()));

    let secret = || world.get("secret", "cede-system/cede-notifications");
    world.cede(&["uninstall"]).success();
    assert_ne!(secret(), Value::Null);
    world.cede(&["uninstall", "--purge"]).success();
    assert_eq!(secret(), Value::Null);
}
