//! Signing in through a real provider, and sessions. Only the rights differ between modes, so these
//! run on one machine, and `clusters` has Kubernetes.

use std::time::{Duration, Instant};

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Method, redirect};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::assert_has;
use crate::harness::{
    Browser, CHART, Daemon, Notifications, Port, Postgres, Provider, cede_command, command,
    elements, http_client, run, scratch_dir, text, wait_until, wait_until_eq,
};

/// A client that shows redirects, and does not follow them.
pub fn client() -> Client {
    let builder = http_client(Vec::new()).redirect(redirect::Policy::none());
    builder.build().unwrap()
}

/// The first cookie that an answer sets, as a browser would send it back.
#[track_caller]
pub fn cookie_of(answer: &Response) -> String {
    let line = answer.headers()["set-cookie"].to_str().unwrap();
    line.split(';').next().unwrap().into()
}

/// A one-machine server.
pub struct Machine {
    daemon: Daemon,
    http: Client,
    listen: Port,
    directory: TempDir,
}

impl Machine {
    /// With a provider, it signs users in through that.
    pub fn start(provider: Option<&Provider>, flags: &[&str]) -> Self {
        let (directory, listen) = (scratch_dir(), Port::reserve());
        let mut serve = cede_command();
        serve.env("CEDE_DATA_DIR", directory.path().join("data"));
        serve.args(["serve", "--virtual-gpus=2", &format!("--listen={listen}")]);
        if let Some(provider) = provider {
            serve.env("CEDE_OIDC_CLIENT_SECRET", Provider::CLIENT_SECRET);
            serve.args(provider.flags());
            serve.arg(format!("--console-url=http://{listen}"));
        }
        serve.args(flags);
        let mut machine = Self {
            daemon: Daemon::start(serve, &directory.path().join("cede.log")),
            http: client(),
            listen,
            directory,
        };
        machine.await_ready();
        machine
    }

    fn await_ready(&mut self) {
        wait_until("cede is ready", || {
            self.daemon.assert_running();
            self.get("/readyz").send()?.error_for_status()
        });
    }

    fn restart(&mut self) {
        self.daemon.restart();
        self.await_ready();
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.listen)
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.http.get(self.url(path))
    }

    fn cede(&self, args: &[&str], input: &str) -> String {
        let mut cede = cede_command();
        cede.env("CEDE_DATA_DIR", self.directory.path().join("data"));
        run(cede.args(args), input).success()
    }

    pub fn token(&self, flags: &[&str]) -> String {
        self.cede(&[&["token"], flags].concat(), "").trim().into()
    }

    /// Returns the session's cookie.
    pub fn sign_in(&self, token: &str) -> String {
        cookie_of(&self.get(&format!("/login?token={token}")).send().unwrap())
    }

    /// A request of the console's script.
    pub fn ask(&self, cookie: &str, method: Method, path: &str) -> Response {
        let request = self.http.request(method, self.url(path));
        let request = request.header("cookie", cookie).header("x-cede-console", 1);
        request.send().unwrap()
    }

    fn status_of(&self, cookie: &str) -> u16 {
        let answer = self.ask(cookie, Method::GET, "/api/v1/me");
        answer.status().as_u16()
    }

    fn list(&self, cookie: &str, path: &str) -> Vec<Value> {
        let page: Value = self.ask(cookie, Method::GET, path).json().unwrap();
        elements(&page["items"]).to_vec()
    }
}

fn me(browser: &Browser) -> Value {
    browser.evaluate("fetch('/api/v1/me').then((answer) => answer.json())")
}

#[test]
fn company_accounts_sign_in_with_their_groups_rights_and_outlast_a_restart() {
    let mut provider = Provider::reserve();
    let flags = [
        "--oidc-username-claim=email",
        "--oidc-admin-group=oidc:platform",
    ];
    let mut machine = Machine::start(Some(&provider), &flags);
    for name in ["a", "b"] {
        let spec = json!({"members": [{"group": format!("oidc:team-{name}")}]});
        let project = json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Project", "metadata": {"name": name}, "spec": spec});
        machine.cede(&["apply", "-f", "-"], &project.to_string());
    }
    provider.set_account("member", &["team-a"], json!({}));
    provider.set_account("administrator", &["platform"], json!({}));
    provider.set_account("unverified", &[], json!({"email_verified": false}));
    provider.set_account("unrenewed", &[], json!({"is_renewed": false}));

    let (browser, asked) = (Browser::start(), machine.url("/usage?by=user&month=this"));
    browser.open(&asked);
    browser.click("Use your company account");
    browser.await_text("provider cannot be used just now");
    browser.assert_sound("sign-in");
    let by_token = machine.sign_in(&machine.token(&["--user=colleague"]));
    assert_eq!(machine.status_of(&by_token), 200);

    provider.start(&machine.url(""));
    wait_until("cede tries the provider again", || {
        machine.get("/login/provider").send().unwrap().status() == 303
    });
    let replaced = machine.sign_in(&machine.token(&[]));
    machine.ask(&replaced, Method::GET, "/login/provider");
    assert_eq!(machine.status_of(&replaced), 401);
    browser.click("Use your company account");
    browser.click("Deny");
    browser.await_text("access_denied");
    browser.use_company_account("unverified");
    browser.await_text("has not verified your email address");
    browser.use_company_account("member");
    browser.await_text("Team member");
    assert_eq!(browser.evaluate("location.href"), asked);
    let member = me(&browser);
    assert_eq!(member["name"], "oidc:member@example.com");
    assert_eq!(member["projects"], json!(["a", "default"]));

    let mail = json!({"host": "127.0.0.1", "from": "cede@example.test"});
    Notifications::new(&machine.listen, &machine.token(&[])).patch("/mail", mail);
    browser.click("Notifications");
    browser.await_text("Your address is member@example.com");

    browser.click("Projects");
    browser.await_text("default");
    machine.restart();
    let project = json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Project", "metadata": {"name": "a"}, "spec": {"description": "since the restart", "members": [{"user": member["name"]}]}});
    machine.cede(&["apply", "-f", "-"], &project.to_string());
    browser.await_text("since the restart");
    let administrator = machine.sign_in(&machine.token(&[]));
    let of_member = "/api/v1/sessions?user=oidc:member@example.com";
    machine.ask(&administrator, Method::DELETE, of_member);
    browser.await_text("session has ended");

    browser.use_company_account("unrenewed");
    browser.await_text("Team member");
    browser.click("Dashboard");
    browser.await_text("You are in no project but default");
    let own = browser.evaluate("fetch('/api/v1/sessions').then((answer) => answer.json())");
    let time = |field| text(&own["items"][0][field]).parse::<jiff::Timestamp>();
    let lasts = (time("expires").unwrap()).duration_since(time("began").unwrap());
    assert!(lasts.as_secs() <= 3600, "it outlasts its ID token: {own}");
    browser.click("Sign out");

    browser.use_company_account("administrator");
    browser.await_text("Platform administrator");
    browser.click("Sessions");
    browser.await_text("This browser");
    browser.assert_sound("sessions");
    browser.open(&machine.url("/sessions?user=colleague"));
    browser.click("End all of this user");
    browser.await_text("No session matches");
    assert_eq!(machine.status_of(&by_token), 401);
    let audit = machine.cede(&["audit"], "");
    let entry = audit
        .lines()
        .find(|line| line.contains("colleague") && line.contains("Session"));
    assert_has(entry.expect(&audit), "oidc:administrator@example.com");
    assert!(!machine.daemon.log().contains(Provider::CLIENT_SECRET));
}

#[test]
fn a_session_follows_its_account_and_waits_out_a_provider_that_is_down() {
    let mut provider = Provider::reserve();
    let machine = Machine::start(Some(&provider), &[]);
    let brief = json!({"token_seconds": 5});
    provider.set_account("member", &["before"], brief.clone());
    provider.start(&machine.url(""));
    let browser = Browser::start();
    let await_answer = |field: &str, expected: Value| {
        wait_until_eq(field, expected, || me(&browser)[field].take());
    };
    browser.open(&machine.url("/usage"));
    browser.use_company_account("member");
    await_answer("groups", json!(["oidc:before"]));
    provider.set_account("member", &["after"], brief);
    await_answer("groups", json!(["oidc:after"]));

    provider.refuse_service(true);
    await_answer("error", json!("Unavailable"));
    provider.refuse_service(false);
    await_answer("groups", json!(["oidc:after"]));
    provider.disable_account("member");
    await_answer("message", json!("your session has ended; sign in again"));
}

#[test]
fn a_providers_own_authority_is_trusted_only_when_it_is_named() {
    let mut provider = Provider::reserve();
    let trust = format!("--trust={}", provider.encrypt().display());
    provider.start("http://127.0.0.1");
    let token = provider.token(json!({"sub": "member"}));
    for (flags, status) in [(&[][..], 503), (&[&*trust], 200)] {
        let machine = Machine::start(Some(&provider), flags);
        let answer = machine.get("/api/v1/me").bearer_auth(&token).send();
        assert_eq!(answer.unwrap().status(), status);
    }
}

#[test]
fn only_the_providers_live_tokens_for_cede_and_answers_to_this_browser_are_taken() {
    let mut provider = Provider::reserve();
    let machine = Machine::start(Some(&provider), &[]);
    provider.start(&machine.url(""));
    let me = |token: &str| -> Value {
        let request = machine.get("/api/v1/me").bearer_auth(token);
        request.send().unwrap().json().unwrap()
    };

    let root = provider.token(json!({"sub": "root", "groups": "root"}));
    let seen = me(&root);
    assert_eq!(
        json!([seen["name"], seen["groups"], seen["administrator"]]),
        json!(["oidc:root", ["oidc:root"], false])
    );
    let other = provider.token(json!({"sub": "member"}));
    let (claims, signature) = (other.rsplit_once('.'), root.rsplit_once('.'));
    let mismatched = format!("{}.{}", claims.unwrap().0, signature.unwrap().1);
    assert_has(text(&me(&mismatched)["message"]), "is not signed");
    for (claims, words) in [
        (json!({"sub": "member", "aud": "another-client"}), "unknown"),
        (
            json!({"sub": "member", "iss": "http://127.0.0.1"}),
            "unknown",
        ),
        (
            json!({"sub": "member", "exp": 1000}),
            "ID token has expired",
        ),
        (json!({"sub": "mem\u{202e}ber"}), "cannot be a user's name"),
    ] {
        let refusal = me(&provider.token(claims));
        assert_eq!(refusal["error"], "Unauthorized", "{refusal}");
        assert_has(text(&refusal["message"]), words);
    }

    let depart = || {
        let answer = machine.get("/login/provider").send().unwrap();
        let url: reqwest::Url = answer.headers()["location"]
            .to_str()
            .unwrap()
            .parse()
            .unwrap();
        let state = url.query_pairs().find(|(name, _)| name == "state");
        (state.unwrap().1.into_owned(), cookie_of(&answer))
    };
    let ((state, cookie), (_, of_another)) = (depart(), depart());
    for (cookie, words) in [
        ("", "not begun in this browser"),
        (&of_another, "not begun in this browser"),
        (&cookie, "no longer accepts this sign-in"),
    ] {
        let callback = format!("/login/callback?code=made-up&state={state}");
        let answer = machine.ask(cookie, Method::GET, &callback);
        assert_eq!(answer.status(), 401);
        assert_has(&answer.text().unwrap(), words);
    }

    let unseen = provider.token(json!({"sub": "newcomer"}));
    provider.stop();
    assert_eq!(me(&unseen)["name"], "oidc:newcomer");
    provider.start(&machine.url(""));
    let by_new_key = provider.token(json!({"sub": "member"}));
    wait_until_eq("the user", "oidc:member", || me(&by_new_key)["name"].take());
    assert_eq!(me(&unseen)["error"], "Unauthorized");
}

#[test]
fn a_session_is_stored_sealed_and_is_ended_by_its_user_or_an_administrator() {
    let mut machine = Machine::start(None, &[]);
    let token = machine.token(&["--user=member"]);
    let [first, second, third] = [(); 3].map(|()| machine.sign_in(&token));
    let administrator = machine.sign_in(&machine.token(&["--user=administrator", "--admin"]));
    assert_eq!(machine.status_of(&format!("cede_token={token}")), 200);

    let files = ["history.db", "history.db-wal"].map(|name| {
        std::fs::read(machine.directory.path().join("data").join(name)).unwrap_or_default()
    });
    let stored = String::from_utf8_lossy(&files.concat()).into_owned();
    let own = machine.list(&first, "/api/v1/sessions");
    assert!(own.len() == 3 && stored.contains(text(&own[0]["id"])));
    assert!(!first.contains(&token) && !stored.contains(&token));
    assert!(!stored.contains(first.split_once('=').unwrap().1));

    let end = |cookie: &str, session: &Value| {
        let path = format!("/api/v1/sessions/{}", text(&session["id"]));
        machine.ask(cookie, Method::DELETE, &path).status()
    };
    let all = machine.list(&administrator, "/api/v1/sessions");
    assert_eq!((all.len(), text(&all[0]["user"])), (4, "administrator"));
    assert_eq!(end(&first, &all[0]), 403);
    for method in [Method::GET, Method::DELETE] {
        let answer = machine.ask(&first, method, "/api/v1/sessions?user=administrator");
        assert_eq!(answer.status(), 403);
    }
    let from_elsewhere = machine.http.post(machine.url("/logout"));
    let from_elsewhere = from_elsewhere.header("cookie", &second).send().unwrap();
    assert_eq!(from_elsewhere.status(), 403);
    assert_eq!(end(&first, &own[0]), 204);
    assert_eq!(machine.ask(&first, Method::POST, "/logout").status(), 204);
    let statuses = |machine: &Machine| [&first, &second, &third].map(|one| machine.status_of(one));
    assert_eq!(statuses(&machine), [401, 200, 401]);
    machine.restart();
    assert_eq!(statuses(&machine), [401, 200, 401]);
    machine.cede(&["token", "--user=member", "--revoke"], "");
    assert_eq!(machine.status_of(&second), 401);
}

#[test]
fn a_session_expires_and_a_sign_in_leads_only_to_the_consoles_own_pages() {
    let machine = Machine::start(None, &["--session-lifetime=2s"]);
    let token = machine.token(&[]);
    for (asked, reached) in [
        ("/queue?waiting=true", "/queue?waiting=true"),
        ("//127.0.0.2/", "/"),
        ("/\\127.0.0.2/", "/"),
        ("/\t/127.0.0.2/", "/"),
        ("http://127.0.0.2/", "/"),
        ("/queue/../login?token=another", "/"),
    ] {
        let request = machine
            .get("/login")
            .query(&[("token", &*token), ("next", asked)]);
        assert_eq!(request.send().unwrap().headers()["location"], reached);
    }
    let cookie = wait_until("a session is seen before it expires", || {
        Some(machine.sign_in(&token)).filter(|cookie| machine.status_of(cookie) == 200)
    });
    wait_until_eq("its status", 401, || machine.status_of(&cookie));
}

#[test]
fn an_outage_of_the_database_signs_nobody_out_and_keeps_nobody_from_signing_in() {
    let mut postgres = Postgres::start();
    let database = format!("--database-url={}", postgres.url());
    let (mut machine, replica) = (
        Machine::start(None, &[&database]),
        Machine::start(None, &[&database]),
    );
    let token = machine.token(&["--user=member"]);
    let [kept, ended] = [(); 2].map(|()| machine.sign_in(&token));
    let observer = replica.sign_in(&replica.token(&[]));
    let stored = || {
        let sessions = replica.list(&observer, "/api/v1/sessions?user=member");
        Vec::from_iter(sessions.iter().map(|session| session["id"].clone()))
    };
    let before = wait_until("both are stored", || {
        Some(stored()).filter(|ids| ids.len() == 2)
    });

    postgres.stop();
    let stopped = Instant::now();
    let late = machine.sign_in(&token);
    assert_eq!(machine.ask(&ended, Method::POST, "/logout").status(), 204);
    let statuses = |machine: &Machine| [&kept, &late, &ended].map(|one| machine.status_of(one));
    wait_until(
        "the memory has been due for a check against the database",
        || {
            let is_due = stopped.elapsed() > Duration::from_secs(5);
            assert_eq!(statuses(&machine), [200, 200, 401]);
            is_due
        },
    );

    postgres.restart();
    wait_until("the database has caught up", || {
        let now = stored();
        now.len() == 2 && !now.contains(&before[0])
    });
    machine.restart();
    assert_eq!(statuses(&machine), [200, 200, 401]);
    replica.ask(&observer, Method::DELETE, "/api/v1/sessions?user=member");
    wait_until_eq("the statuses", [401; 3], || statuses(&machine));
}

#[test]
fn flags_that_cannot_work_are_refused_with_the_fix() {
    let directory = scratch_dir();
    let provider = "--oidc-issuer-url=https://127.0.0.1:1 --oidc-client-id=cede";
    for (flags, words) in [
        ("--oidc-issuer-url=http://login.invalid".into(), "https://"),
        ("--cluster=east=http://east.invalid".into(), "https://"),
        ("--oidc-groups-claim=teams".into(), "--oidc-issuer-url"),
        ("--session-lifetime=0s".into(), "like 10h"),
        (
            format!("{provider} --console-url=https://127.0.0.1/cede"),
            "leave out the path",
        ),
        (
            format!("{provider} --oidc-admin-group=platform"),
            "Write oidc:platform",
        ),
        (
            format!("{provider} --oidc-client-secret-file=missing"),
            "cannot use missing",
        ),
    ] {
        let (mut serve, flags): (_, String) = (cede_command(), flags);
        serve.env("CEDE_DATA_DIR", directory.path().join("data"));
        serve.args(["serve", "--virtual-gpus=1", "--listen=127.0.0.1:0"]);
        assert_has(&run(serve.args(flags.split(' ')), "").failure(), words);
    }
}

#[test]
fn the_charts_values_become_flags_that_cede_takes() {
    let values = json!({
        "consoleUrl": "https://127.0.0.1:1",
        "signIn": {"issuerUrl": "https://127.0.0.1:2", "clientId": "cede", "secretName": "client", "scopes": ["email", "groups"], "usernamePrefix": "-", "groupsPrefix": "corp:"},
        "clusters": {"name": "west", "others": {"east": "https://127.0.0.1:3"}},
        "trust": {"configMapName": "authorities"},
    });
    let mut helm = command("helm");
    helm.args([
        "template",
        "cede",
        CHART,
        "--show-only=templates/server.yaml",
        "--values=-",
    ]);
    let manifests = run(&mut helm, &values.to_string()).success();
    let deployment = manifests
        .split("\n---")
        .find(|one| one.contains("kind: Deployment"));
    let deployment: Value = serde_saphyr::from_str(deployment.unwrap()).unwrap();
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    let args = Vec::from_iter(elements(&container["args"]).iter().map(text));
    for flag in [
        "--oidc-scopes=email,groups",
        "--oidc-username-prefix=-",
        "--cluster=west",
        "--cluster=east=https://127.0.0.1:3",
        "--trust=/trust/ca.crt",
    ] {
        assert!(args.contains(&flag), "{flag} is not in {args:?}");
    }
    let secret = json!({"name": "CEDE_OIDC_CLIENT_SECRET", "valueFrom": {"secretKeyRef": {"name": "client", "key": "clientSecret"}}});
    assert!(elements(&container["env"]).contains(&secret));
    // With no cluster, it gets past its flags and no further.
    assert_has(&crate::harness::cede(&args).failure(), "KUBECONFIG");
}
