//! Two real control planes behind one console.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::super::World;
use super::sign_in::{Machine, client, cookie_of};
use crate::assert_has;
use crate::harness::{
    Browser, Cluster, Job, Project, Provider, User, elements, text, wait_until, wait_until_eq,
};

/// `west` serves the console and names users by their addresses. `east` names them by their subjects.
/// The group `team` is in one project of each, and `platform` administers both.
struct Pair {
    browser: Browser,
    west: World,
    east: World,
    provider: Provider,
}

fn world(cluster: Cluster, gpus: u32, project: &str, flags: &[String]) -> World {
    let flags = Vec::from_iter(flags.iter().map(String::as_str));
    let world = World::on(cluster, &[gpus], &[], &flags);
    let members = json!({"members": [{"group": "team"}, {"group": format!("only-{project}")}]});
    world.add_project(Project::new(project).spec(members).quota("gpus", gpus));
    world.run([Job::new(&format!("{project}/train")).gpus(1)]);
    let binding = "create clusterrolebinding platform --clusterrole=cede-admin --group=platform";
    let also = format!("--group=leads-{project}");
    world.kubectl(&Vec::from_iter(binding.split(' ').chain([&*also])));
    world
}

impl Pair {
    fn start() -> Self {
        let (west, east) = std::thread::scope(|scope| {
            let east = scope.spawn(Cluster::dedicated);
            (Cluster::dedicated(), east.join().unwrap())
        });
        let mut provider = Provider::reserve();
        let own = ["--oidc-username-prefix=-".into()];
        let east = world(east, 8, "speech", &[&provider.flags()[..], &own].concat());
        let own = [
            provider.secret_flag(),
            "--console-url=http://{listen}".into(),
            "--oidc-username-claim=email".into(),
            "--cluster=west".into(),
            format!("--cluster=east={}", east.server.url("")),
        ];
        let west = world(west, 4, "vision", &[&provider.flags()[..], &own].concat());
        provider.set_account("administrator", &["platform"], json!({}));
        provider.set_account("member", &["team", "leads-speech"], json!({}));
        provider.set_account("easterner", &["only-speech"], json!({}));
        provider.start(&west.server.url(""));
        Self {
            browser: Browser::start(),
            west,
            east,
            provider,
        }
    }

    fn open(&self, path: &str) {
        self.browser.open(&self.west.server.url(path));
    }

    /// Opens a page again until it says `words`, since a loaded machine can make a cluster look down.
    #[track_caller]
    fn await_page(&self, path: &str, selector: &str, words: &str) -> String {
        wait_until(&format!("{selector} of {path} says {words:?}"), || {
            self.open(path);
            let said = format!("document.querySelector({selector:?})?.innerText");
            let said = text(&self.browser.evaluate(&said)).to_owned();
            if said.contains(words) {
                Ok(said)
            } else {
                Err(said)
            }
        })
    }

    #[track_caller]
    fn await_part(&self, path: &str, cluster: &str, words: &str) -> String {
        self.await_page(path, &format!("[data-cluster={cluster}]"), words)
    }

    fn sign_in_as(&self, account: &str) {
        self.open("/login");
        self.browser.use_company_account(account);
        self.browser.await_text("Sign out");
    }

    /// What the console's script is answered when it changes a project's description.
    fn describe(&self, cluster: &str, project: &str) -> (Value, String) {
        let answer = self.browser.evaluate(&format!(
            "fetch('/clusters/{cluster}/api/v1/projects/{project}', {{method: 'PATCH', headers: {{'x-cede-console': 1}}, body: JSON.stringify({{spec: {{description: 'changed'}}}})}})
                .then(async (answer) => [answer.status, await answer.text()])"
        ));
        (answer[0].clone(), text(&answer[1]).into())
    }
}

#[test]
fn one_console_shows_two_clusters_by_their_own_rights_and_goes_on_when_one_stops() {
    let mut pair = Pair::start();
    claims_give_no_system_name_or_group(&pair);
    a_replica_passes_a_sign_in_to_the_leader(&pair);
    an_observer_has_a_group_of_administrators_and_keeps_its_sessions(&pair);
    each_cluster_gives_a_user_its_own_rights(&pair);
    let by_token = a_token_stays_at_home_and_another_can_be_given(&pair);
    pages_span_the_clusters_and_a_project_is_made_on_one(&pair);
    the_other_cluster_stops(&mut pair);
    the_consoles_own_cluster_stops(&mut pair, &by_token);
}

fn claims_give_no_system_name_or_group(pair: &Pair) {
    let (server, http) = (&pair.east.server, client());
    let me = |claims| -> Value {
        let request = http.get(server.url("/api/v1/me"));
        let answer = request.bearer_auth(pair.provider.token(claims)).send();
        answer.unwrap().json().unwrap()
    };
    let user = me(json!({"sub": "member", "groups": ["system:masters", "team"]}));
    assert_eq!(user["groups"], json!(["team", "system:authenticated"]));
    assert_eq!(user["administrator"], false);
    let account = me(json!({"sub": "system:serviceaccount:cede-system:cede"}));
    assert_has(text(&account["message"]), "keeps such names for itself");
}

fn a_replica_passes_a_sign_in_to_the_leader(pair: &Pair) {
    let (replica, http) = (pair.west.serve(&[]), client());
    let link = replica.url(&format!("/login?token={}", pair.west.admin().token));
    let cookie = cookie_of(&http.get(link).send().unwrap());
    for server in [&replica, &pair.west.server] {
        let request = http.get(server.url("/api/v1/me")).header("cookie", &cookie);
        assert_eq!(request.send().unwrap().status(), 200);
    }
}

fn an_observer_has_a_group_of_administrators_and_keeps_its_sessions(pair: &Pair) {
    let (flags, http) = (pair.provider.flags(), client());
    let mut flags = Vec::from_iter(flags.iter().map(String::as_str));
    flags.push("--oidc-admin-group=trial");
    let mut refused = pair.east.admin().spawn_server(&flags);
    wait_until("it has ended", || refused.daemon.exit_status());
    assert_has(&refused.daemon.log(), "RBAC decides");

    flags.push("--observe");
    let mut observer = pair.east.admin().spawn_server(&flags);
    observer.wait_until_ready();
    let token = (pair.provider).token(json!({"sub": "administrator", "groups": ["trial"]}));
    let link = observer.url(&format!("/login?token={token}"));
    let cookie = cookie_of(&http.get(link).send().unwrap());
    observer.restart();
    let me = http
        .get(observer.url("/api/v1/me"))
        .header("cookie", cookie);
    let me: Value = me.send().unwrap().json().unwrap();
    assert_eq!(me["administrator"], true, "{me}");

    let shown = format!("--cluster=trial={}", observer.url(""));
    let console = Machine::start(None, &[&shown]);
    let cookie = console.sign_in(&console.token(&[]));
    wait_until("the observer is left out", || {
        let page = console.ask(&cookie, Method::GET, "/").text().unwrap();
        page.contains("only observes")
    });
}

fn each_cluster_gives_a_user_its_own_rights(pair: &Pair) {
    pair.sign_in_as("easterner");
    pair.await_part("/queue", "east", "speech/job/train");
    assert!(!text(&pair.browser.evaluate("document.body.innerText")).contains("vision"));
    pair.await_part("/", "east", "Installed");
    wait_until_eq("a change on east", 403, || {
        pair.describe("east", "speech").0
    });

    pair.sign_in_as("member");
    pair.await_part(
        "/queue?project=speech",
        "west",
        "Nothing that you may read here matches",
    );
    pair.await_page(
        "/clusters/west/projects/vision",
        "nav",
        "Team member on west",
    );
    pair.await_page(
        "/clusters/east/projects/speech",
        "nav",
        "administrator on east",
    );
    wait_until("west refuses the member", || {
        let (status, said) = pair.describe("west", "vision");
        status == 403 && said.contains("member@example.com may not")
    });
    wait_until_eq("a change on east", 200, || {
        pair.describe("east", "speech").0
    });
}

/// Returns the cookie of a session that has a token for each cluster.
fn a_token_stays_at_home_and_another_can_be_given(pair: &Pair) -> String {
    let (browser, http, console) = (&pair.browser, client(), &pair.west.server);
    // East would take this token, so only a console that keeps it back leaves its user a stranger there.
    let claims = json!({"sub": "pasted", "email": "pasted@example.com", "email_verified": true, "groups": ["team"]});
    pair.open(&format!("/login?token={}", pair.provider.token(claims)));
    pair.await_page("/clusters/east/nodes", "h1", "Sign in to east");
    pair.await_part("/projects", "west", "vision");
    pair.await_part("/projects", "east", "You are not signed in to east");
    browser.assert_sound("not-signed-in");
    browser.click("Give a token for east");
    browser.fill("Token", "not-one-of-easts");
    browser.click("Use this token");
    browser.await_text("does not accept this token");
    browser.assert_sound("cluster-token");
    browser.fill("Token", &pair.east.admin().token);
    browser.click("Use this token");
    browser.await_text("speech");
    assert_eq!(browser.evaluate("location.pathname"), "/projects");
    pair.open("/clusters/east/sign-in");
    browser.click("Forget it");
    browser.await_text("You are not signed in to east");

    let link = console.url(&format!(
        "/login?token={}",
        pair.west.as_user(User::OUTSIDER).token
    ));
    let cookie = cookie_of(&http.get(link).send().unwrap());
    let give = http.request(Method::POST, console.url("/cluster-tokens/east"));
    let give = give.header("cookie", &cookie).header("x-cede-console", 1);
    let given = give.json(&json!({"token": pair.east.admin().token})).send();
    assert_eq!(given.unwrap().status(), 204);
    cookie
}

fn pages_span_the_clusters_and_a_project_is_made_on_one(pair: &Pair) {
    let browser = &pair.browser;
    pair.sign_in_as("administrator");
    pair.await_page("/", ".tile", "12");
    browser.assert_sound("two-clusters");
    for page in ["/projects", "/queue", "/usage"] {
        pair.await_part(page, "west", "vision");
        pair.await_part(page, "east", "speech");
        let only_east = pair.await_page(&format!("/clusters/east{page}"), "main", "speech");
        assert!(!only_east.contains("vision"), "{only_east}");
    }
    browser.click("All clusters");
    browser.await_text("vision");

    pair.await_page("/clusters/east/new-project", "h1", "Create project");
    browser.fill("Name", "robots");
    browser.click("Create and configure quota");
    wait_until_eq(
        "the page",
        "/clusters/east/projects/robots/settings/quota",
        || browser.evaluate("location.pathname"),
    );
    assert!(pair.east.get("project", "robots").is_object());
    assert!(pair.west.get("project", "robots").is_null());
    let audit = (pair.east.server.http).get(pair.east.server.url("/api/v1/audit?kind=Project"));
    let audit = audit.bearer_auth(pair.east.admin().token);
    wait_until("east's audit log names the users", || {
        let log: Value = audit.try_clone().unwrap().send().unwrap().json().unwrap();
        let has = |user: &str, name: &str| {
            (elements(&log["items"]).iter()).any(|one| one["user"] == user && one["name"] == name)
        };
        (has("administrator", "robots") && has("member", "speech"))
            .then_some(())
            .ok_or(log)
    });
}

fn the_other_cluster_stops(pair: &mut Pair) {
    let only_west_works = |pair: &Pair| {
        pair.await_part("/projects", "east", "Down");
        pair.browser.await_text("vision");
        wait_until_eq("a change on west", 200, || {
            pair.describe("west", "vision").0
        });
    };
    pair.east.server.kill();
    only_west_works(pair);
    pair.await_page("/", "main", "These totals leave out east");
    pair.browser.assert_sound("one-down");
    assert_eq!(pair.describe("east", "speech").0, 503);
    pair.await_part("/clusters/east/queue", "east", "Down");
    pair.east.server.restart();
    // The page that is open recovers by itself.
    pair.browser.await_text("speech/job/train");

    pair.east.server.pause();
    only_west_works(pair);
    let (status, said) = pair.describe("east", "speech");
    assert!(
        status == 503 && !said.contains("whether the change was made"),
        "{said}"
    );
    pair.east.server.unpause();
    pair.await_part("/projects", "east", "speech");

    let signal_api_server = |pair: &mut Pair, signal| {
        pair.east.cluster.control_plane().api_server.signal(signal);
    };
    signal_api_server(pair, Signal::STOP);
    only_west_works(pair);
    signal_api_server(pair, Signal::CONT);
    pair.await_part("/projects", "east", "speech");
}

fn the_consoles_own_cluster_stops(pair: &mut Pair, by_token: &str) {
    pair.west.cluster.control_plane().api_server.kill();
    let (http, console) = (client(), &pair.west.server);
    let status = |path: &str| {
        let request = http.get(console.url(path)).header("cookie", by_token);
        request.send().unwrap().status()
    };
    wait_until_eq("west's check of the token", 503, || {
        status("/api/v1/openapi.json")
    });
    for path in ["/", "/console.js", "/clusters/east/api/v1/projects/speech"] {
        wait_until_eq(path, 200, || status(path));
    }

    // Signing in needs only the provider.
    pair.sign_in_as("member");
    pair.await_part("/projects", "west", "Down");
    pair.browser.await_text("speech");
    pair.await_page(
        "/clusters/east/projects/speech/settings/details",
        "main",
        "Save changes",
    );
    pair.browser.fill("Description", "while west is down");
    pair.browser.click("Save changes");
    pair.browser.await_text("Changes saved.");
    let described = &pair.east.get("project", "speech")["spec"]["description"];
    assert_eq!(described, "while west is down");
}
