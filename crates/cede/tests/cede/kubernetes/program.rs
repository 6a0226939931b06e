//! Plays the program in a pod: what it hears of the checkpoint exchange, and what it says.

use serde_json::{Value, json};

use super::World;
use crate::harness::{Pods, text, wait_until};

pub struct Program {
    /// As `namespace/name`.
    pub pod: String,
    pub uid: Value,
    routes: String,
    token: String,
}

impl Program {
    /// Those of the pods that run, once there are this many, by name.
    #[track_caller]
    pub fn all_in(world: &World, pods: &Pods, count: usize) -> Vec<Self> {
        let running = wait_until(&format!("{count} of {pods:?} run"), || {
            Some(world.running(pods)).filter(|running| running.len() == count)
        });
        let program = |pod: &Value| {
            let meta = &pod["metadata"];
            let id = format!("{}/{}", text(&meta["namespace"]), text(&meta["name"]));
            let workload = text(&meta["annotations"]["cede.dev/workload"]);
            Self {
                token: world.pod_token(&id, &["cede.dev"]),
                routes: world.server.url(&format!("/api/v1/workloads/{workload}")),
                uid: meta["uid"].clone(),
                pod: id,
            }
        };
        running.iter().map(program).collect()
    }

    #[track_caller]
    pub fn in_only(world: &World, pods: &Pods) -> Self {
        Self::all_in(world, pods, 1).remove(0)
    }

    #[track_caller]
    pub fn await_request(&self, world: &World) {
        let url = format!("{}/checkpoint-request?wait=5", self.routes);
        wait_until("it is asked to save", || {
            let answer = world.server.http.get(&url).bearer_auth(&self.token).send();
            let poll = answer.and_then(|answer| answer.json::<Value>());
            poll.is_ok_and(|poll| poll["request"].is_object())
        });
    }

    #[track_caller]
    pub fn report(&self, world: &World, step: u64) {
        let report = json!({"step": step, "contents": ["model"], "finished": true});
        self.post(world, "checkpoints", &report);
    }

    #[track_caller]
    pub fn restore(&self, world: &World, step: u64) {
        self.post(world, "restores", &json!({"step": step}));
    }

    #[track_caller]
    fn post(&self, world: &World, route: &str, report: &Value) {
        let url = format!("{}/{route}", self.routes);
        let request = world.server.http.post(url).bearer_auth(&self.token);
        let answer = request.json(report).send().unwrap();
        assert!(answer.status().is_success(), "{:?}", answer.text());
    }

    #[track_caller]
    pub fn exit(&self, world: &World, code: i32) {
        world.kubelets.exit(Pods::named(&self.pod), code);
    }

    /// The pod as it is stored, or null.
    pub fn stored(&self, world: &World) -> Value {
        world.get("pod", &self.pod)
    }

    /// The annotation by which cede doubts the pod's ending.
    pub fn mark(&self, world: &World) -> String {
        text(&self.stored(world)["metadata"]["annotations"]["cede.dev/doubted"]).into()
    }
}
