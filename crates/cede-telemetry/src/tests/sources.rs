use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Redirect;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::process::Command;

use super::amd;
use crate::{Card, Credentials, Endpoint, Readings, Scraper, Source};

const INTERVAL: Duration = Duration::from_millis(200);

async fn serve(router: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

/// Returns the first readings of which `holds` is true.
async fn until(scraper: &mut Scraper, mut holds: impl FnMut(&Readings) -> bool) -> Readings {
    let looking = async {
        loop {
            if let Some(readings) = scraper.next().await.into_iter().find(&mut holds) {
                return readings;
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(120), looking)
        .await
        .expect("the awaited readings")
}

#[test]
fn a_url_must_be_http_and_is_shown_without_its_password() {
    assert!(
        ["localhost:9400", "file:///metrics", ""]
            .iter()
            .all(|text| text.parse::<Endpoint>().is_err())
    );
    assert_eq!(
        "http://me:secret@127.0.0.1/m"
            .parse::<Endpoint>()
            .unwrap()
            .to_string(),
        "http://me@127.0.0.1/m"
    );
}

#[tokio::test]
async fn bad_exporters_give_errors_and_hold_up_no_other() {
    let router = Router::new()
        .route("/metrics", get(async || amd("gpu_gfx_activity", 0, 7.0)))
        .route(
            "/garbled",
            get(async || b"\xff\x00gpu_gfx_activity{gpu_id=\n<html>".to_vec()),
        )
        .route(
            "/huge",
            get(async || amd("gpu_gfx_activity", 0, 0.0).repeat(300_000)),
        )
        .route("/slow", get(std::future::pending::<()>))
        .route("/moved", get(async || Redirect::temporary("/metrics")));
    let address = serve(router).await;
    let mut scraper = Scraper::new(INTERVAL);
    scraper.watch(
        ["", "garbled", "huge", "slow", "moved"].map(|path| Source::Exporter {
            url: format!("http://{address}/{path}").parse().unwrap(),
            node: Some("node-a".into()),
        }),
    );

    let (mut good_looks, mut problems) = (0, BTreeMap::new());
    until(&mut scraper, |readings| {
        let path = readings.source.rsplit('/').next().unwrap().to_owned();
        match &readings.cards {
            Ok(cards) => {
                assert_eq!(
                    (&*path, cards[0].activity, cards[0].node.as_deref()),
                    ("", Some(7.0), Some("node-a"))
                );
                good_looks += usize::from(!problems.contains_key("slow"));
            }
            Err(problem) => {
                problems.insert(path, problem.clone());
            }
        }
        problems.len() == 4 && problems["huge"].contains("larger than 16 MiB")
    })
    .await;
    assert!(good_looks >= 2, "{good_looks}");
    assert_eq!(problems["slow"], "it did not answer in time");
    assert_eq!(problems["moved"], "it answered 307 Temporary Redirect");
    assert!(problems["garbled"].contains("no samples"));
}

#[tokio::test]
async fn a_token_goes_to_named_sources_only_and_follows_no_redirect() {
    let heard = Arc::new(Mutex::new(BTreeMap::new()));
    let hearing = Arc::clone(&heard);
    let router = Router::new().fallback(async move |uri: Uri, headers: HeaderMap| {
        let tokens = headers
            .get_all("authorization")
            .iter()
            .map(|value| value.to_str().unwrap().to_owned());
        hearing
            .lock()
            .unwrap()
            .insert(uri.path().to_owned(), Vec::from_iter(tokens).join(", "));
        Redirect::temporary("/elsewhere")
    });
    let address = serve(router).await;
    let exporter = |path| Source::Exporter {
        url: format!("http://{address}/{path}").parse().unwrap(),
        node: None,
    };
    let prometheus = Source::Prometheus(format!("http://me:password@{address}").parse().unwrap());
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, "\u{feff}secret\r\n").unwrap();
    let credentials = Credentials {
        token_file: Some(token.path().into()),
        ..Credentials::default()
    };

    let mut scraper = Scraper::new(INTERVAL);
    scraper.watch_with([exporter("named"), prometheus], &credentials);
    until(&mut scraper, |_| heard.lock().unwrap().len() >= 2).await;
    scraper.watch([exporter("discovered")]);
    until(&mut scraper, |readings| {
        readings.source.ends_with("discovered")
    })
    .await;
    let expected = [
        ("/api/v1/query", "Bearer secret"),
        ("/discovered", ""),
        ("/named", "Bearer secret"),
    ];
    assert_eq!(
        *heard.lock().unwrap(),
        BTreeMap::from(expected.map(|(path, token)| (path.into(), token.into())))
    );
}

#[test]
fn unusable_credentials_are_named_and_never_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "two secrets\n").unwrap();
    let (path, none) = (file.path().to_owned(), Credentials::default);
    let cases = [
        (
            Credentials {
                token_file: Some(path.clone()),
                ..none()
            },
            "does not hold a token",
        ),
        (
            Credentials {
                token_file: Some(path.join("missing")),
                ..none()
            },
            "cannot read",
        ),
        (
            Credentials {
                authorities: Some(path.clone()),
                ..none()
            },
            "holds no certificate",
        ),
        (
            Credentials {
                certificate_and_key: Some((path.clone(), path)),
                ..none()
            },
            "not a certificate and its key",
        ),
        (
            Credentials {
                server_name: Some("127.0.0.2".into()),
                ..none()
            },
            "not a DNS name",
        ),
        (
            Credentials {
                server_name: Some("metrics:5000".into()),
                ..none()
            },
            "not a DNS name",
        ),
    ];
    for (credentials, expected) in cases {
        let message = credentials.check().unwrap_err().to_string();
        assert!(
            message.contains(expected) && !message.contains("secrets"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_real_prometheus_gives_the_holder_a_brief_peak_and_nothing_once_the_exporter_is_down() {
    // Each reply is sent once, except the last. `None` is an exporter that is down.
    let script = Arc::new(Mutex::new(vec![Some(0.0)]));
    let replies = Arc::clone(&script);
    let exporter = serve(Router::new().route(
        "/metrics",
        get(async move || {
            let mut replies = replies.lock().unwrap();
            let percent = if replies.len() > 1 {
                replies.remove(0)
            } else {
                replies[0]
            };
            let reply =
                |percent| amd("amd_gpu_gfx_activity", 2, percent) + &amd("amd_gpu_health", 2, 0.0);
            percent.map(reply).ok_or(StatusCode::SERVICE_UNAVAILABLE)
        }),
    ))
    .await;

    let directory = tempfile::tempdir().unwrap();
    let target = format!(
        "{{targets: ['{exporter}'], labels: {{namespace: ops, pod: exporter, node: node-a}}}}"
    );
    let config = format!(
        "scrape_configs: [{{job_name: gpus, scrape_interval: 500ms, static_configs: [{target}]}}]"
    );
    std::fs::write(directory.path().join("prometheus.yml"), config).unwrap();
    let address = TcpListener::bind("127.0.0.1:0")
        .await
        .unwrap()
        .local_addr()
        .unwrap();
    let mut command = Command::new("prometheus");
    command
        .arg(format!("--web.listen-address={address}"))
        .current_dir(directory.path())
        .stderr(Stdio::null());
    let _prometheus = command
        .kill_on_drop(true)
        .spawn()
        .expect("prometheus on PATH; `cargo xtask test` puts it there");

    let source = [Source::Prometheus(
        format!("http://{address}").parse().unwrap(),
    )];
    let first_card = |readings: &Readings| readings.cards.as_ref().ok()?.last().cloned();
    let mut scraper = Scraper::new(INTERVAL);
    scraper.watch(source.clone());
    let readings = until(&mut scraper, |readings| {
        first_card(readings).is_some_and(|card| card.activity.is_some())
    })
    .await;
    let card: Card = first_card(&readings).unwrap();
    assert_eq!(
        (card.node.as_deref(), card.id.index, card.activity),
        (Some("node-a"), 2, Some(0.0))
    );
    assert_eq!(
        card.pods
            .iter()
            .map(|pod| (&*pod.namespace, &*pod.name))
            .collect::<Vec<_>>(),
        [("lab", "train")]
    );
    assert!(card.fault.is_some_and(|fault| fault.failed));

    // The busy sample comes and goes while nobody looks.
    *script.lock().unwrap() = vec![Some(80.0), Some(0.0), Some(0.0), Some(0.0)];
    until(&mut scraper, |_| script.lock().unwrap().len() == 1).await;
    let mut scraper = Scraper::new(Duration::from_secs(300));
    scraper.watch(source.clone());
    let readings = until(&mut scraper, |readings| first_card(readings).is_some()).await;
    assert_eq!(first_card(&readings).unwrap().activity, Some(80.0));

    *script.lock().unwrap() = vec![None];
    let mut scraper = Scraper::new(INTERVAL);
    scraper.watch(source);
    until(&mut scraper, |readings| {
        readings
            .cards
            .as_ref()
            .is_err_and(|problem| problem.contains("no samples"))
    })
    .await;
}
