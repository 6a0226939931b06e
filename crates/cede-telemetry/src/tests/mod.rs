mod events;
mod exporters;
mod sources;

/// One of AMD's sample lines for card `index` of node n1, held by pod `lab/train`.
fn amd(metric: &str, index: u32, value: f64) -> String {
    format!(
        "{metric}{{gpu_id=\"{index}\",hostname=\"n1\",namespace=\"lab\",pod=\"train\"}} {value}\n"
    )
}
