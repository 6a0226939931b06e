//! What a member is told of other projects.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::busy::{FOREIGN, FOREIGN_FIGURES};
use super::pages::{all_linked, read};
use crate::assert_has;
use crate::harness::{Caller, User, elements, text, wait_until};
use crate::kubernetes::World;

const HIDDEN: &str = "(other)/(other)/(other)";

fn json_of(world: &World, who: &Caller, route: &str) -> Value {
    serde_json::from_str(&read(world, who, &format!("/api/v1{route}")).1).unwrap()
}

/// The first name or figure of the other project in some text.
fn foreign_word(seen: &str) -> Option<&str> {
    let [limit, budget] = FOREIGN_FIGURES;
    let figures = [limit, budget, budget * 3_600_000].map(|figure| figure.to_string());
    let mut words = seen.split(|c: char| !c.is_alphanumeric());
    words.find(|word| word.contains(FOREIGN) || figures.iter().any(|figure| figure == word))
}

/// Every route that can be read, for each of these workloads, objects and preemptions.
fn routes(world: &World, workloads: &[&str], names: &[&str], preemptions: &[&str]) -> Vec<String> {
    let document = json_of(world, &world.admin(), "/openapi.json");
    let mut routes = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let variables = [
            ("{project}/{kind}/{name}", workloads),
            ("{name}", names),
            ("{id}", preemptions),
        ];
        match variables.iter().find(|(part, _)| path.contains(part)) {
            _ if methods["get"].is_null() => {}
            Some((part, values)) => routes.extend(values.iter().map(|one| path.replace(part, one))),
            None => routes.push(path.clone()),
        }
    }
    routes
}

/// All that this user is told, by where.
fn everything(world: &World, who: &Caller) -> BTreeMap<String, String> {
    let records = world.preemptions();
    let records = Vec::from_iter(records.iter().map(|record| text(&record["id"])));
    let workloads = ["a/job/guest", "a/job/borrower", "a/job/owner", "c/job/busy"];
    let mut routes = routes(
        world,
        &workloads,
        &["a", "lab", "tomorrow", "cede"],
        &records,
    );
    routes.extend(["tenant", "user", "model"].map(|by| format!("/api/v1/usage/hours?by={by}")));
    routes.push("/metrics".into());
    let mut told = all_linked(world, who);
    told.extend(routes.into_iter().map(|path| {
        let answer = read(world, who, &path).1;
        (path, answer)
    }));

    let lists = [
        "queue",
        "capacity",
        "projects",
        "tenants",
        "preemptions",
        "report",
        "usage",
    ];
    let mut commands = Vec::from_iter(lists.map(|list| vec![list]));
    commands.extend(workloads.map(|id| vec!["why", id]));
    commands.extend(records.iter().map(|id| vec!["preemptions", id]));
    for command in commands {
        let output = who.cede(&command);
        told.insert(
            format!("cede {}", command.join(" ")),
            output.stdout + &output.stderr,
        );
    }
    for namespace in ["a", "c"] {
        let objects = who.kubectl(&[
            "get",
            "tickets,events,jobs,pods",
            "-o=json",
            "-n",
            namespace,
        ]);
        told.insert(format!("the objects of {namespace}"), objects.success());
    }
    told
}

pub fn learn_nothing_of_the_other_project(world: &World) {
    let member = world.as_user(User::MEMBER_A);
    for (job, reason) in [
        ("a/guest", "Preempted"),
        ("a/guest", "ReservedForOthers"),
        ("a/borrower", "Preempted"),
        ("a/owner", "VictimsStopping"),
    ] {
        assert_has(&world.await_event(job, reason), "another project's");
    }
    wait_until("the history has all four stops", || {
        world.preemptions().len() == 4
    });
    wait_until("the member is bound", || {
        json_of(world, &member, "/me")["projects"] == json!(["a", "c"])
    });
    let told = everything(world, &member);
    assert!(told.len() > 90, "{:?}", told.keys());
    for (place, seen) in &told {
        assert_eq!(foreign_word(seen), None, "in {place}:\n{seen}");
    }
    assert_has(
        &told["cede why a/job/owner"],
        "stopping or moving another project's work",
    );
    assert_has(&told["/projects"], "Other projects");
    routes_keep_their_fields(world, &member);
    a_guess_at_a_name_is_answered_alike_whether_or_not_it_is_right(world, &member);
}

fn routes_keep_their_fields(world: &World, member: &Caller) {
    let projects = json_of(world, member, "/projects")["items"].take();
    let others = &projects[2]["status"];
    assert_eq!(
        json!([
            others["name"],
            others["used"]["gpus"],
            others["running"],
            others["quota"]
        ]),
        json!(["(other)", 7, 3, {}])
    );
    let nodes = json_of(world, member, "/nodes")["items"].take();
    assert_eq!(nodes[3]["holders"], json!([["c/job/busy", 1], [HIDDEN, 1]]));
    let cards = json_of(world, member, "/cards")["items"].take();
    assert_eq!(
        json!([
            cards[0]["holders"],
            cards[0]["activity"],
            cards[2]["activity"]
        ]),
        json!([[HIDDEN], null, 80])
    );
    let usage = json_of(world, member, "/usage?since=1h");
    let last = elements(&usage["projects"]).last().unwrap();
    assert_eq!(last["project"], "(other)");
    let record = |workload| {
        json_of(world, member, &format!("/preemptions?workload={workload}"))["items"][0].take()
    };
    assert_eq!(record("a/job/borrower")["preemptor"], HIDDEN);
    assert_eq!(record("a/job/owner")["victims"][0]["workload"], HIDDEN);
}

fn a_guess_at_a_name_is_answered_alike_whether_or_not_it_is_right(world: &World, member: &Caller) {
    let names = ["zebra", "zebra-launch", "zebra-department"];
    let mut paths = routes(world, &["zebra/job/zebra-owner"], &names, &[]);
    let filters = [
        "project=zebra",
        "workload=zebra/job/zebra-owner",
        "tenant=zebra-department",
        "name=zebra-owner",
    ];
    let lists = Vec::from_iter(paths.iter().filter(|path| !path.contains(FOREIGN)).cloned());
    paths.retain(|path| path.contains(FOREIGN));
    paths.extend(
        lists
            .iter()
            .flat_map(|list| filters.map(|filter| format!("{list}?{filter}"))),
    );
    for path in paths {
        let (status, right) = read(world, member, &path);
        let (status_if_wrong, wrong) = read(world, member, &path.replace(FOREIGN, "okapi"));
        assert_eq!(status, status_if_wrong, "{path}");
        let mentions = [
            right.matches(FOREIGN).count(),
            wrong.matches("okapi").count(),
        ];
        assert_eq!(mentions[0], mentions[1], "{path}: {right}");
        assert_eq!(
            right.contains(HIDDEN),
            wrong.contains(HIDDEN),
            "{path}: {right}"
        );
    }
}

/// After a restart, all that cede knows of a preemption in flight comes from the Tickets.
pub fn administrators_still_see_the_names_that_tickets_hide(world: &World) {
    for (id, name) in [
        ("a/job/owner", "stopping or moving zebra/job/zebra-borrower"),
        ("a/job/borrower", "preempted by zebra/job/zebra-owner"),
        ("a/job/guest", "the room of zebra/reservation/zebra-launch"),
        ("zebra/job/zebra-borrower", "preempted by a/job/owner"),
    ] {
        assert_has(&world.cede(&["why", id]).success(), name);
    }
    let administrator = world.admin();
    for route in [
        "/projects",
        "/capacity",
        "/nodes",
        "/usage",
        "/preemptions",
        "/reservations",
    ] {
        let seen = json_of(world, &administrator, route).to_string();
        assert!(
            foreign_word(&seen).is_some() && !seen.contains("(other)"),
            "{route}: {seen}"
        );
    }
}

pub fn administrators_see_the_name_of_a_preemptor_that_has_gone(world: &mut World) {
    world.delete("job", "zebra/zebra-owner");
    wait_until("its Ticket has gone", || {
        world.ticket("zebra/job/zebra-owner").is_null()
    });
    world.server.terminate();
    world.server.restart();
    let why = ["why", "a/job/borrower"];
    assert_has(
        &world.cede(&why).success(),
        "preempted by zebra/job/zebra-owner",
    );
    let told = world.as_user(User::MEMBER_A).cede(&why).success();
    assert_has(&told, "preempted by another project's work");
}
