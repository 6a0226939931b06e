//! The demo's training process: a linear model fitted by gradient descent with momentum, which
//! saves when asked.

use std::path::Path;
use std::time::Duration;

use miette::{IntoDiagnostic, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What the model is to learn.
const TRUTH: [f64; 3] = [2.0, -3.0, 0.5];
/// A real step would take this long on its GPU.
const STEP: Duration = Duration::from_millis(50);

#[derive(Default, Serialize, Deserialize)]
struct State {
    step: u64,
    weights: [f64; 3],
    momentum: [f64; 3],
}

impl State {
    /// Returns the loss.
    fn learn(&mut self) -> f64 {
        let sample = [1.0, 2.3, 3.7].map(|pace: f64| (self.step as f64 * pace).sin());
        let error: f64 = (0..3)
            .map(|at| (self.weights[at] - TRUTH[at]) * sample[at])
            .sum();
        for ((weight, momentum), input) in
            self.weights.iter_mut().zip(&mut self.momentum).zip(sample)
        {
            *momentum = 0.9 * *momentum + error * input;
            *weight -= 0.005 * *momentum;
        }
        self.step += 1;
        error * error
    }
}

pub fn train(checkpoint: &Path, steps: u64) -> Result<()> {
    let variable = |name| std::env::var(name).into_diagnostic();
    let token = std::fs::read_to_string(variable("CEDE_TOKEN_FILE")?).into_diagnostic()?;
    let base = format!(
        "{}/api/v1/workloads/{}",
        variable("CEDE_URL")?,
        variable("CEDE_WORKLOAD")?
    );
    let http = reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .into_diagnostic()?;
    // Training goes on whether or not cede hears.
    let report = |route: &str, body: Value| {
        _ = http
            .post(format!("{base}/{route}"))
            .bearer_auth(&token)
            .json(&body)
            .send()
    };

    let mut state: State = std::fs::read(checkpoint)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default();
    report("restores", json!({"step": state.step}));
    while state.step < steps {
        let loss = state.learn();
        println!("step {} loss {loss:.5}", state.step);
        std::thread::sleep(STEP);
        let poll = http
            .get(format!("{base}/checkpoint-request"))
            .bearer_auth(&token)
            .send()
            .and_then(|answer| answer.json::<Value>());
        if poll.is_ok_and(|poll| poll["request"].is_object()) {
            let draft = checkpoint.with_extension("new");
            std::fs::write(&draft, json!(state).to_string())
                .and_then(|()| std::fs::rename(&draft, checkpoint))
                .into_diagnostic()?;
            report(
                "checkpoints",
                json!({"step": state.step, "contents": ["model", "optimizer", "data-position"], "finished": true}),
            );
        }
    }
    Ok(())
}
