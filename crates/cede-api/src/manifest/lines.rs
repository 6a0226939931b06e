//! Finds the line of a field in YAML that is written in blocks, since parsed values keep no places.

/// The line of the field at `path`, such as `spec.quota.gpus`, in the document that starts on line
/// `start`. Where the path goes into a list or braces, it is the line of the field that holds
/// those.
pub fn line_of(text: &str, start: usize, path: &str) -> usize {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let lines = (1..)
        .zip(text.lines())
        .skip(start.saturating_sub(1))
        .take_while(|(_, line)| !line.starts_with("---"));
    let mut lines = lines
        .filter(|(_, line)| !line.trim().is_empty() && !line.trim_start().starts_with('#'))
        .peekable();
    let (mut found, mut parent) = (start, None);
    for step in path.split('.') {
        let Some(depth) = lines
            .peek()
            .map(|(_, line)| indent(line))
            .filter(|depth| Some(*depth) > parent)
        else {
            break;
        };
        let name = step.split('[').next().unwrap_or(step);
        let is_field = |line: &str| {
            line.split_once(':')
                .is_some_and(|(key, _)| key.trim().trim_matches(['"', '\'']) == name)
        };
        let mut block = lines.by_ref().take_while(|(_, line)| indent(line) >= depth);
        let Some((number, _)) = block.find(|(_, line)| indent(line) == depth && is_field(line))
        else {
            break;
        };
        (found, parent) = (number, Some(depth));
        if name != step {
            break;
        }
    }
    found
}
