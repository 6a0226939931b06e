//! Mail through a real server, and who gets it.

use serde_json::{Value, json};

use super::{caller, lab, reserve};
use crate::assert_has;
use crate::harness::{MailServer, Receiver, assert_keeps_secrets, text, wait_until};

#[test]
fn mail_needs_a_trusted_server_and_the_password_goes_to_no_other() {
    let (lab, server) = (lab(1, &[]), MailServer::start());
    let administrator = caller(&lab, "");
    let test = |mut patch: Value| {
        let mut spec = server.spec();
        json_patch::merge(&mut spec, &json!({"security": "StartTls"}));
        spec.as_object_mut()
            .unwrap()
            .append(patch.as_object_mut().unwrap());
        administrator.patch("/mail", spec);
        let (status, answer) =
            administrator.call("POST", "/mail/test", json!({"to": "tester@example.test"}));
        (status, text(&answer["message"]).to_owned())
    };
    let wrong = format!("{}-mistyped", MailServer::PASSWORD);
    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])
        .unwrap()
        .cert
        .pem();
    for (patch, why) in [
        (json!({"password": wrong}), "(535); check the user name"),
        (json!({"authority": stranger}), "certificate is not trusted"),
        (
            json!({"authority": stranger, "security": "Tls", "port": server.tls.number()}),
            "certificate is not trusted",
        ),
        (
            json!({"port": server.plain.number()}),
            "does not offer STARTTLS",
        ),
    ] {
        let (status, message) = test(patch);
        assert_eq!(status, 502, "{why}");
        assert_has(&message, why);
    }
    let open = json!({"security": "None", "port": server.plain.number(), "username": null, "password": null});
    for patch in [
        open,
        json!({"security": "Tls", "port": server.tls.number()}),
        json!({}),
    ] {
        assert_eq!(test(patch), (204, String::new()));
    }
    let ways = Vec::from_iter(
        server
            .mails()
            .iter()
            .map(|mail| [mail["tls"] == true, mail["login"] == true]),
    );
    assert_eq!(ways, [[false; 2], [true; 2], [true; 2]]);

    for (patch, field) in [
        (json!({"host": "localhost"}), "spec.password"),
        (json!({"port": server.tls.number()}), "spec.password"),
        (json!({"authority": stranger}), "spec.password"),
        (json!({"security": "None"}), "spec.security"),
        (json!({"authority": "not PEM"}), "spec.authority"),
        (
            json!({"from": "a@example.test\r\nBcc: b@example.test"}),
            "spec.from",
        ),
        (
            json!({"addresses": {"table": {"member": "nowhere"}}}),
            "spec.addresses.table.member",
        ),
    ] {
        assert_eq!(administrator.refused_field("/mail", patch), field);
    }
    administrator.patch("/mail", json!({"from": "scheduler@example.test"}));
    administrator.must("POST", "/mail/test", json!({"to": "kept@example.test"}));
    assert_eq!(
        server.await_mail("kept@example.test", "a test")["login"],
        true
    );
    for path in ["/notifications", "/notifications/mail", "/api/v1/audit"] {
        assert_eq!(administrator.fetch("GET", path, Value::Null).0, 200);
    }
    assert_keeps_secrets(&lab.daemon.log());
}

#[test]
fn users_get_what_they_chose_of_what_they_may_read() {
    let (lab, server, receiver) = (lab(4, &[]), MailServer::start(), Receiver::start());
    let members =
        |names: &str| lab.project("a", &format!("{{quota: {{gpus: 2}}, members: [{names}]}}"));
    members("{group: team}, {user: leaver}, {user: 'no address'}");
    lab.project("b", "{}");
    let administrator = caller(&lab, "");
    administrator.patch("/mail", server.spec());
    administrator.add_webhook(
        &receiver,
        "team",
        json!({"projects": ["a"], "events": {"ended": false}}),
    );
    administrator.add_webhook(&receiver, "theirs", json!({"projects": ["b"]}));
    let [member, leaver, outsider] = ["member --group team", "leaver", "outsider"]
        .map(|flags| caller(&lab, &format!("--user {flags}")));
    let token = lab.cede(&["token", "--user", "no address"]).success();
    let unreachable = crate::harness::Notifications::new(&lab.listen, &token);
    for user in [&member, &leaver, &outsider, &unreachable] {
        user.patch(
            "/mine",
            json!({"events": {"ended": true, "reservation": true}}),
        );
    }
    assert_eq!(member.get()["mine"]["webhooks"], json!(["team"]));
    assert_eq!(
        member.refused_field("/mine", json!({"webhooks": {"theirs": true}})),
        "spec.webhooks.theirs"
    );
    let own = json!({"address": "own@example.test", "webhooks": {"team": true}});
    assert_eq!(member.refused_field("/mine", own.clone()), "spec.address");
    administrator.patch("/mail", json!({"addresses": {"usersMayEnter": true}}));
    let injected = json!({"address": "own@example.test\r\nBcc: other@example.test"});
    assert_eq!(member.refused_field("/mine", injected), "spec.address");
    member.patch("/mine", own);
    members("{group: team}, {user: 'no address'}");

    for owner in ["leaver", "outsider", "member"] {
        lab.submit(
            &format!("a/of-{owner}"),
            &format!("--owner {owner}"),
            "true",
        );
        assert_eq!(lab.exit_code(&format!("of-{owner}")), 0);
    }
    let mail = server.await_mail("own@example.test", "a/job/of-member succeeded.");
    assert_eq!(
        mail["headers"]["Subject"],
        "[cede] a/job/of-member succeeded"
    );
    receiver.await_item("team", "ended", "workload", "a/job/of-member");
    reserve(&lab, "tonight", "a", 30);
    server.await_mail("own@example.test", "Reservation tonight begins at");
    let failure = wait_until("a user sees their own failure", || {
        unreachable.get()["mine"]["undelivered"].get(0).cloned()
    });
    assert_has(text(&failure["reason"]), "knows no address");
    wait_until("no mail waits", || {
        administrator.get()["destinations"]["mail"]["status"]["waiting"] == 0
    });
    assert_eq!(server.mails().len(), 2, "{:?}", server.mails());
    assert_eq!(receiver.items("team", "ended").len(), 1);
    assert_eq!(member.get()["mine"]["undelivered"], json!([]));

    administrator.must("DELETE", "/users/leaver", Value::Null);
    assert_eq!(leaver.get()["mine"]["spec"]["events"]["ended"], false);
}
