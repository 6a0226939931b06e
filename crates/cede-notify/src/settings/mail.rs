//! The mail server as an administrator sets it, and where users' addresses come from.

use std::collections::BTreeMap;

use cede_api::FieldError;
use cede_api::text::check_name;
use cede_runtime::User;
use lettre::Address;
use lettre::message::Mailbox;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Secret, patched};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "MailSecurity")]
#[non_exhaustive]
pub enum Security {
    /// Nothing is sent to a server that does not offer STARTTLS.
    #[default]
    StartTls,
    /// TLS from the first byte.
    Tls,
    /// For a relay that needs no login.
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum AddressSource {
    /// The verified address of a company account, or else the user's name.
    #[default]
    UserName,
    /// That address, or else the user's name at `domain`.
    Domain,
    /// Only `table`.
    Table,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "MailAddresses")]
#[non_exhaustive]
pub struct Addresses {
    pub source: AddressSource,
    pub domain: Option<String>,
    /// By user. It goes before `source`.
    pub table: BTreeMap<String, String>,
    /// Users may enter an address of their own, which goes before the rest.
    pub users_may_enter: bool,
}

impl Addresses {
    pub(crate) fn of(&self, user: &User, entered: Option<&str>) -> Option<Address> {
        let (name, entered) = (&user.name, entered.filter(|_| self.users_may_enter));
        let given = entered.or_else(|| self.table.get(name).map(String::as_str));
        match (given, user.email(), self.source) {
            (Some(given), ..) => address(given),
            (None, _, AddressSource::Table) => None,
            (None, Some(of_account), _) => address(of_account),
            (None, None, AddressSource::UserName) => address(name),
            (None, None, AddressSource::Domain) => {
                address(&format!("{name}@{}", self.domain.as_ref()?))
            }
        }
    }

    fn check(&self) -> Result<(), FieldError> {
        let domain = self.domain.as_deref().unwrap_or_default();
        if (self.source == AddressSource::Domain || !domain.is_empty())
            && address(&format!("user@{domain}")).is_none()
        {
            let fix = "write what follows the @, like example.com";
            return Err(FieldError::new("spec.addresses.domain", fix));
        }
        for (user, text) in &self.table {
            check_name(user).map_err(|fault| FieldError::new("spec.addresses.table", fault))?;
            if address(text).is_none() {
                let path = format!("spec.addresses.table.{user}");
                return Err(FieldError::new(path, WRITE_AN_ADDRESS));
            }
        }
        Ok(())
    }
}

pub const WRITE_AN_ADDRESS: &str = "write one address, like name@example.com";

/// One bare address. Quoted forms are refused too, so that none can name a second mailbox or begin
/// a header.
pub fn address(text: &str) -> Option<Address> {
    let is_plain = |c: char| !c.is_whitespace() && !"<>()[]\",;:\\".contains(c);
    let is_bare = check_name(text).is_ok() && text.chars().all(is_plain);
    text.parse().ok().filter(|_| is_bare)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct MailSpec {
    pub host: String,
    /// By default 587 for StartTls, 465 for Tls and 25 for None.
    pub port: Option<u16>,
    pub security: Security,
    /// The certificates to trust in place of the system's, in PEM.
    pub authority: Option<String>,
    /// Without one, cede does not log in.
    pub username: Option<String>,
    /// The sender, like `cede <cede@example.com>`.
    pub from: String,
    pub addresses: Addresses,
}

impl MailSpec {
    pub(crate) fn port(&self) -> u16 {
        self.port.unwrap_or(match self.security {
            Security::StartTls => 587,
            Security::Tls => 465,
            Security::None => 25,
        })
    }

    pub(crate) fn sender(&self) -> Option<Mailbox> {
        check_name(&self.from).ok()?;
        self.from.parse().ok()
    }

    /// Whether a password for the one may be sent to the other. Another authority could vouch for
    /// another machine of the same name.
    fn is_same_server(&self, other: &Self) -> bool {
        (&self.host, self.port(), &self.authority) == (&other.host, other.port(), &other.authority)
    }

    fn check(&self) -> Result<(), FieldError> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        let is_name = (1..=253).contains(&self.host.len()) && self.host.chars().all(is_plain);
        let authority = self.authority.as_deref();
        let (field, fix) = if !is_name && self.host.parse::<std::net::IpAddr>().is_err() {
            ("host", "write a name with no port, like smtp.example.com")
        } else if self.port == Some(0) {
            ("port", "write 1 to 65535, or leave it out")
        } else if authority.is_some_and(|pem| pem.contains("PRIVATE KEY")) {
            (
                "authority",
                "remove the private key; give only certificates",
            )
        } else if authority.is_some() && crate::mail::tls(self).is_err() {
            (
                "authority",
                "give certificates in PEM, from -----BEGIN CERTIFICATE----- on",
            )
        } else if self.username.is_some() && self.security == Security::None {
            (
                "security",
                "a password is never sent without TLS; choose TLS, or remove the login",
            )
        } else if self.username.iter().any(|name| check_name(name).is_err()) {
            (
                "username",
                "write at most 253 characters, none of them hidden",
            )
        } else if self.sender().is_none() {
            (
                "from",
                "write one address, like cede@example.com or cede <cede@example.com>",
            )
        } else {
            return self.addresses.check();
        };
        Err(FieldError::new(format!("spec.{field}"), fix))
    }
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mail {
    pub spec: MailSpec,
    /// Present exactly if the spec has a user name.
    pub password: Option<Secret>,
}

impl Mail {
    pub fn patched(before: Option<&Self>, mut patch: Value) -> Result<Self, FieldError> {
        let given = Secret::take(&mut patch, "password")?;
        let before = before.cloned().unwrap_or_default();
        let mut spec = patched(&before.spec, &patch)?;
        for text in [&mut spec.username, &mut spec.authority] {
            text.take_if(|text| text.is_empty());
        }
        spec.check()?;
        let wrong = |field: &str, fix| Err(FieldError::new(format!("spec.{field}"), fix));
        let password = match (&spec.username, given, before.password) {
            (None, Some(_), _) => {
                return wrong("username", "give the name that the password is for");
            }
            (None, None, _) => None,
            (Some(_), Some(given), _) => Some(given),
            (Some(_), None, Some(stored)) if spec.is_same_server(&before.spec) => Some(stored),
            (Some(_), None, Some(_)) => {
                let fix = "enter it again, since the stored one is not sent to another host, port or authority";
                return wrong("password", fix);
            }
            (Some(_), None, None) => return wrong("password", "give the login's password"),
        };
        Ok(Self { spec, password })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_address_is_the_users_own_then_the_tables_and_then_the_sources() {
        let of = |spec: Value, user, entered| {
            let addresses: Addresses = serde_json::from_value(spec).unwrap();
            addresses
                .of(&crate::settings::choices::by_name(user), entered)
                .map(|one| one.to_string())
        };
        let at = |text: &str| Some(text.to_owned());
        let listed = json!({"source": "Domain", "domain": "x.test", "table": {"lead": "l@y.test"}});
        assert_eq!(of(json!({}), "m@x.test", None), at("m@x.test"));
        assert_eq!(of(json!({}), "member", Some("own@x.test")), None);
        assert_eq!(of(listed.clone(), "member", None), at("member@x.test"));
        assert_eq!(of(listed.clone(), "lead", None), at("l@y.test"));
        assert_eq!(of(json!({"source": "Table"}), "m@x.test", None), None);
        let open = json!({"usersMayEnter": true, "table": {"lead": "l@y.test"}});
        assert_eq!(of(open, "lead", Some("own@x.test")), at("own@x.test"));
        for user in ["a\r\nBcc: b", "a@y.test,b", "\"a b\"", "a@y.test", ""] {
            assert_eq!(of(listed.clone(), user, None), None, "{user:?}");
        }
    }
}
