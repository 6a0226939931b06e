//! A working day of three users on one server with eight cards.

use std::collections::BTreeMap;

use serde_json::json;

use super::Lab;
use super::cards::OFTEN;
use super::foreground::shell;
use super::nvidia::StandIn;
use crate::assert_has;
use crate::harness::{Output, elements, text, wait_until};

const SWEEP: usize = 200;
const OUTSIDERS_CARD: u32 = 7;

struct User {
    name: String,
    uid: u32,
}

impl User {
    /// The first three of this machine's accounts after root.
    fn three() -> [Self; 3] {
        let accounts = std::fs::read_to_string("/etc/passwd").unwrap();
        let mut users = accounts.lines().filter_map(|line| {
            let fields = Vec::from_iter(line.split(':'));
            let (name, uid) = (fields[0].into(), fields.get(2)?.parse().ok()?);
            (uid != 0).then_some(Self { name, uid })
        });
        [(); 3].map(|()| users.next().unwrap())
    }

    fn types(&self, lab: &Lab, line: &str) -> Output {
        lab.cede_as(self.uid, &Vec::from_iter(line.split(' ')))
    }

    /// Each start of the job is entered in a file of the user's, and takes its cards' locks. It
    /// fails if another job has one.
    fn submits(&self, lab: &Lab, flags: &str, work: &str) -> String {
        let script = format!(
            "echo $CEDE_WORKLOAD $(id -u) $CUDA_VISIBLE_DEVICES >> starts-{}; fd=3
             for card in $(echo $CUDA_VISIBLE_DEVICES | tr , ' '); do
                 eval \"exec $fd< lock$card\"; flock -n $fd || exit 99; fd=$((fd + 1))
             done; {work}",
            self.name
        );
        let words = ["submit"].into_iter().chain(flags.split(' '));
        let args = Vec::from_iter(words.chain(["--", "sh", "-c", &script]));
        lab.cede_as(self.uid, &args).success().trim().into()
    }

    /// How often each of the user's jobs has started.
    fn starts(&self, lab: &Lab) -> BTreeMap<String, usize> {
        let mut starts = BTreeMap::new();
        for line in lab.lines(&format!("starts-{}", self.name)) {
            let words = Vec::from_iter(line.split(' '));
            assert_eq!(words[1], self.uid.to_string());
            assert!(!words[2].contains(&OUTSIDERS_CARD.to_string()), "{line}");
            *starts.entry(words[0].into()).or_default() += 1;
        }
        starts
    }
}

fn until(file: &str) -> String {
    format!("until [ -e {file} ]; do sleep 0.05; done")
}

#[test]
fn three_users_share_a_day_and_nothing_is_lost_run_twice_or_reached_by_another() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("not run: only root can act as three users");
    }
    let [sweeper, trainer, tinkerer] = User::three();
    let (mut lab, driver) = StandIn::serve(8, &OFTEN);
    (0..8).for_each(|card| lab.touch(&format!("lock{card}")));
    let _notebook = driver.occupy(&lab, OUTSIDERS_CARD, "jupyter", tinkerer.uid);
    assert_has(&sweeper.types(&lab, "cards").success(), &tinkerer.name);

    // The second half of the sweep, and the pipeline's middle step, wait for the server's death.
    let work = format!(
        "[ $CEDE_ARRAY_INDEX -le {} ] || {}; echo secret",
        SWEEP / 2,
        until("noon")
    );
    let sweep = sweeper.submits(&lab, &format!("--name train --array 1-{SWEEP}%4"), &work);
    trainer.submits(&lab, "--name prepare", "echo data > inputs");
    let work = format!("cat inputs; {}; echo model > model", until("noon"));
    let train = trainer.submits(&lab, "--name train --gpus 2 --after prepare", &work);
    trainer.submits(&lab, "--name evaluate --after train", "cat model");
    assert_eq!(
        [&*sweep, &*train],
        [
            "default/job/train",
            &format!("default/job/train@{}", trainer.name)
        ]
    );
    let mut terminal = shell(&lab, tinkerer.uid, "--name shell");
    terminal.await_text("ready>");
    terminal.type_in("echo I am $(id -un)\r");
    terminal.await_text(&format!("I am {}", tinkerer.name));
    wait_until("it is noon", || {
        sweeper.starts(&lab).len() == SWEEP / 2 + 4 && trainer.starts(&lab).len() == 2
    });

    // A bare name is one's own job, and nobody reaches another's by any name or filter.
    wait_until("the trainer reads their own", || {
        trainer.types(&lab, "logs train").success() == "data\n"
    });
    assert_eq!(sweeper.types(&lab, "logs train:1").success(), "secret\n");
    for (user, others) in [
        (&tinkerer, "train"),
        (&trainer, "default/job/train:150"),
        (&sweeper, &train),
        (&sweeper, "shell"),
    ] {
        for verb in [
            "logs",
            "wait",
            "cancel",
            "suspend",
            "resubmit",
            "update --priority low",
        ] {
            assert_has(
                &user.types(&lab, &format!("{verb} {others}")).failure(),
                "is not among",
            );
        }
    }
    assert_has(
        &tinkerer
            .types(&lab, "submit --after evaluate -- true")
            .failure(),
        "is not among",
    );
    assert_eq!(
        tinkerer
            .types(&lab, "cancel --project default --state waiting")
            .success(),
        "No job that waits or runs matches.\n"
    );
    for line in [
        "queue -o json",
        "history -o json",
        "why default/job/train -o json",
        "queue --wide",
    ] {
        let shown = tinkerer.types(&lab, line).success();
        assert!(
            shown.contains("default/job/train") && !shown.contains("secret"),
            "{line}"
        );
    }
    let mut peek = lab.as_user(tinkerer.uid, crate::harness::command("cat"));
    peek.args(["data/logs/1.log", "data/machine.db"]);
    assert_eq!(
        crate::harness::run(&mut peek, "")
            .failure()
            .matches("denied")
            .count(),
        2
    );
    assert_has(&lab.words("cancel train").failure(), "could be");

    lab.daemon.kill();
    lab.touch("noon");
    wait_until("a job has ended meanwhile", || {
        lab.lines("model") == ["model"]
    });
    terminal.type_in("echo still $((40 + 2))\r");
    terminal.await_text("still 42");
    lab.restart();
    assert_eq!(
        sweeper.types(&lab, "wait train").success(),
        format!("{sweep}: {SWEEP} succeeded\n")
    );
    trainer.types(&lab, "wait prepare train evaluate").success();
    assert_eq!(trainer.types(&lab, "logs evaluate").success(), "model\n");
    terminal.type_in("exit 0\r");
    assert_eq!(terminal.exit_code(), 0);

    assert_eq!(
        Vec::from_iter(sweeper.starts(&lab).into_values()),
        [1; SWEEP]
    );
    assert_eq!(Vec::from_iter(trainer.starts(&lab).into_values()), [1; 3]);
    let mut ended = BTreeMap::<_, usize>::new();
    for job in elements(&lab.words("history -o json").json()) {
        assert_eq!(job["ending"], "Succeeded");
        *ended.entry(text(&job["owner"]).to_owned()).or_default() += 1;
    }
    assert_eq!(
        json!(ended),
        json!({sweeper.name: SWEEP, trainer.name: 3, tinkerer.name: 1})
    );
    assert!(lab.queue().is_empty());
}
