//! Real Chromium, through WebDriver. It can resolve no name but loopback's.

use std::path::Path;

use base64::prelude::*;
use reqwest::blocking::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::api::{http_client, text};
use super::port::Port;
use super::process::{Daemon, command, scratch_dir};
use super::wait::wait_until;

const FLAGS: [&str; 7] = [
    "--headless=new",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--window-size=1360,900",
];

pub struct Browser {
    session: String,
    http: Client,
    _driver: (Daemon, Port, TempDir),
}

impl Browser {
    pub fn start() -> Self {
        let (directory, port, http) = (
            scratch_dir(),
            Port::reserve(),
            http_client(Vec::new()).build().unwrap(),
        );
        let mut driver = command("chromedriver");
        driver
            .arg(format!("--port={}", port.number()))
            .env("TMPDIR", directory.path());
        let driver = Daemon::start(driver, &directory.path().join("chromedriver.log"));
        // Chromium's sandbox does not run as root.
        let as_root = rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox");
        let flags = Vec::from_iter(FLAGS.into_iter().chain(as_root));
        let wanted = json!({"capabilities": {"alwaysMatch": {"unhandledPromptBehavior": "accept", "goog:chromeOptions": {"args": flags}}}});
        let made: Value = wait_until("chromedriver answers", || {
            http.post(format!("http://{port}/session"))
                .json(&wanted)
                .send()?
                .json()
        });
        let id = made["value"]["sessionId"]
            .as_str()
            .unwrap_or_else(|| panic!("Chromium does not start: {made}"));
        Self {
            session: format!("http://{port}/session/{id}"),
            http,
            _driver: (driver, port, directory),
        }
    }

    fn call(&self, path: &str, body: Value) -> Result<Value, String> {
        let answer = self
            .http
            .post(format!("{}{path}", self.session))
            .json(&body)
            .send()
            .map_err(|fault| fault.to_string())?;
        let (succeeded, mut body) = (
            answer.status().is_success(),
            answer.json::<Value>().map_err(|fault| fault.to_string())?,
        );
        if succeeded {
            Ok(body["value"].take())
        } else {
            Err(text(&body["value"]["message"]).into())
        }
    }

    /// Waits for the element and acts on it, again if the page replaces it meanwhile.
    #[track_caller]
    fn act(&self, xpath: &str, action: &str, body: Value) {
        wait_until(&format!("{xpath} takes {action}"), || {
            let found = self.call("/element", json!({"using": "xpath", "value": xpath}))?;
            let id = found
                .as_object()
                .and_then(|found| found.values().next())
                .map_or("", text);
            self.call(&format!("/element/{id}/{action}"), body.clone())
        });
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.call("/url", json!({"url": url})).unwrap();
    }

    /// Opens a page until it has these words, which is sooner than it would refresh, and returns its
    /// text.
    #[track_caller]
    pub fn read(&self, url: &str, words: &str) -> String {
        wait_until(&format!("{url} says {words:?}"), || {
            self.open(url);
            let page = text(&self.evaluate("document.body.innerText")).to_owned();
            if page.contains(words) {
                Ok(page)
            } else {
                Err(page)
            }
        })
    }

    #[track_caller]
    pub fn back(&self) {
        self.call("/back", json!({})).unwrap();
    }

    /// An option of the select with this label.
    #[track_caller]
    pub fn choose(&self, label: &str, option: &str) {
        let xpath = format!("({})/option[.='{option}']", field(label));
        self.act(&xpath, "click", json!({}));
    }

    /// A link, button, option or checkbox, by its words.
    #[track_caller]
    pub fn click(&self, words: &str) {
        let kinds = "self::a or self::button or self::summary or self::option or self::label";
        self.act(
            &format!("//*[{kinds}][normalize-space()='{words}']"),
            "click",
            json!({}),
        );
    }

    #[track_caller]
    pub fn fill(&self, label: &str, value: &str) {
        self.act(&field(label), "clear", json!({}));
        self.act(&field(label), "value", json!({"text": value}));
    }

    /// A JavaScript expression about the field with this label, which is called `field`.
    #[track_caller]
    pub fn of_field(&self, label: &str, expression: &str) -> Value {
        self.evaluate(&format!(
            "((field) => {expression})(document.evaluate({:?}, document).iterateNext())",
            field(label)
        ))
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        wait_until("the script runs", || {
            self.call(
                "/execute/sync",
                json!({"script": format!("return {expression}"), "args": []}),
            )
        })
    }

    #[track_caller]
    pub fn await_text(&self, words: &str) {
        wait_until(&format!("the page says {words:?}"), || {
            Some(self.evaluate("document.body.innerText"))
                .filter(|page| !text(page).contains(words))
                .map_or(Ok(()), Err)
        });
    }

    /// Waits until the field is marked with these words, has the focus, and is in view with them.
    #[track_caller]
    pub fn await_error(&self, label: &str, words: &str) {
        let error = "document.getElementById(field.getAttribute('aria-describedby'))";
        let in_view = "(one) => (({top, bottom, height}) => height > 0 && top >= 0 && bottom <= innerHeight)(one.getBoundingClientRect())";
        let facts = format!(
            "field.ariaInvalid && [{error}.innerText, field === document.activeElement && [field, {error}].every({in_view})]"
        );
        wait_until(&format!("{label} is marked with {words:?}"), || {
            let seen = self.of_field(label, &facts);
            let is_marked = text(&seen[0]).contains(words) && seen[1] == true;
            is_marked
                .then_some(())
                .ok_or_else(|| (seen, self.evaluate("document.body.innerText")))
        });
    }

    /// Checks that the page as it is now fits its window and is accessible, first narrow and dark, and
    /// then wide and light. With `CEDE_SCREENSHOTS` set to a directory, it leaves pictures there.
    #[track_caller]
    pub fn assert_sound(&self, name: &str) {
        for (width, scheme) in [(420, "dark"), (1360, "light")] {
            self.emulate(width, scheme);
            if let Some(directory) = std::env::var_os("CEDE_SCREENSHOTS") {
                self.screenshot(&Path::new(&directory).join(format!("{scheme}-{name}.png")));
            }
            let fits = self.evaluate("document.documentElement.scrollWidth <= innerWidth");
            assert_eq!(fits, true, "{name} fits {width} pixels");
            let faults = self.accessibility_faults();
            assert!(faults == json!([]), "{name}, {scheme}: {faults:#}");
        }
    }

    /// What all the default rules of axe-core find on the page as it is now.
    #[track_caller]
    pub fn accessibility_faults(&self) -> Value {
        let modules = std::env::var_os("CEDE_NODE_MODULES").expect("cargo xtask test sets it");
        let axe = std::fs::read_to_string(Path::new(&modules).join("axe-core/axe.min.js")).unwrap();
        let faults = "violations.flatMap(({id, nodes}) => nodes.map((node) => `${location.pathname} ${id} at ${node.target}: ${node.failureSummary}`))";
        let script = format!(
            "{axe}; return axe.run({{resultTypes: ['violations']}}).then(({{violations}}) => {faults})"
        );
        let faults = self.call("/execute/sync", json!({"script": script, "args": []}));
        faults.unwrap()
    }

    /// Puts the browser's clock in a time zone, such as `Asia/Tokyo`.
    pub fn emulate_zone(&self, zone: &str) {
        let command =
            json!({"cmd": "Emulation.setTimezoneOverride", "params": {"timezoneId": zone}});
        self.call("/goog/cdp/execute", command).unwrap();
    }

    /// Shows pages at this width, in the `light` or `dark` scheme.
    pub fn emulate(&self, width: u32, scheme: &str) {
        let send = |cmd: &str, params| {
            self.call("/goog/cdp/execute", json!({"cmd": cmd, "params": params}))
                .unwrap()
        };
        send(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 860, "deviceScaleFactor": 1, "mobile": false}),
        );
        send(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Of the whole page, however long.
    fn screenshot(&self, file: &Path) {
        let size = self.evaluate("({x: 0, y: 0, width: innerWidth, height: document.documentElement.scrollHeight, scale: 1})");
        let command = json!({"cmd": "Page.captureScreenshot", "params": {"captureBeyondViewport": true, "clip": size}});
        let shot = self.call("/goog/cdp/execute", command).unwrap();
        std::fs::write(file, BASE64_STANDARD.decode(text(&shot["data"])).unwrap()).unwrap();
    }
}

fn field(label: &str) -> String {
    format!(
        "//label[normalize-space()='{label}' or span='{label}']/*[self::input or self::select or self::textarea] | //*[@id=//label[.='{label}']/@for]"
    )
}

impl Drop for Browser {
    fn drop(&mut self) {
        // If this fails, Chromium goes with the test process's group.
        let _ = self.http.delete(&self.session).send();
    }
}
