use std::io;

use proptest::prelude::*;

use super::*;
use crate::{Credential, Server, Trust, credential::Token, yaml};

fn with_user(user: &str) -> String {
    format!(
        "clusters: [{{name: c, cluster: {{server: 'https://h'}}}}]\n\
         contexts: [{{name: x, context: {{cluster: c, user: u}}}}]\n\
         users: [{{name: u, user: {user}}}]\n"
    )
}

#[test]
fn a_stored_kubeconfig_never_runs_or_opens_anything() {
    for (user, field) in [
        ("{token: t, exec: {apiVersion: v, command: x}}", "exec"),
        ("{auth-provider: {name: oidc}}", "auth-provider"),
        ("{token: t, tokenFile: /etc/hostname}", "tokenFile"),
        ("{token: t, client-certificate: a}", "client-certificate"),
        ("{token: t, client-key: a}", "client-key"),
    ] {
        let error = stored(with_user(user).as_bytes()).unwrap_err();
        assert!(
            matches!(error, Error::Entry { problem: BadEntry::NotInline(named), .. } if named == field),
            "{error}"
        );
    }
}

#[test]
fn impersonation_without_a_user_names_the_field() {
    for field in ["as-groups: [g]", "as-uid: u", "as-user-extra: {k: [v]}"] {
        let error = Stored::parse(with_user(&format!("{{token: t, {field}}}")).as_bytes());
        let (name, _) = field.split_once(':').unwrap();
        let error = error.unwrap_err().to_string();
        assert!(error.contains(&format!("has {name} but no as")), "{error}");
    }
}

#[test]
fn a_backups_label_may_be_a_whole_number_and_any_other_is_named() {
    let labels_of = |labels: &str| {
        let extension =
            format!("{{name: kubectl-fleet.dev/member, extension: {{labels: {labels}}}}}");
        let text = with_user("{token: t}")
            .replace("user: u}", &format!("user: u, extensions: [{extension}]}}"));
        let kubeconfig = Kubeconfig::parse(text.as_bytes(), Path::new("")).unwrap();
        let resolved = kubeconfig.resolve(&Overrides::default());
        resolved.map(|it| it.member.unwrap().labels)
    };
    assert_eq!(labels_of("{tier: 1}").unwrap()["tier"], "1");
    let error = labels_of("{version: 1.30}").unwrap_err().to_string();
    assert!(
        error.contains("labels.version") && error.contains("quotes"),
        "{error}"
    );
}

#[test]
fn a_stored_kubeconfig_with_a_token_and_a_certificate_is_warned_about() {
    use base64::{Engine, prelude::BASE64_STANDARD};

    use crate::secret::tests::{TOKEN_TYPE, secret};

    let pair = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
    let [certificate, key] =
        [pair.cert.pem(), pair.signing_key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
    let warning = |user: &str| {
        let kubeconfig = with_user(user);
        let data = [("token", "t"), ("kubeconfig", &kubeconfig)];
        crate::rules::unused_credentials((&secret("a", &[TOKEN_TYPE], &data)).into())
    };
    assert_eq!(warning("{token: t}"), None);
    let both =
        format!("{{token: t, client-certificate-data: {certificate}, client-key-data: {key}}}");
    let warning = warning(&both).unwrap().to_string();
    assert!(warning.contains("client-certificate-data"), "{warning}");
}

#[test]
fn the_last_of_two_equal_keys_wins() {
    let connection = stored(with_user("{token: old, token: new}").as_bytes()).unwrap();
    assert_eq!(
        connection.credential,
        Credential::Token(Token::new("new").unwrap())
    );
}

#[test]
fn an_earlier_file_wins_a_merge_but_an_empty_current_context_does_not() {
    let parse = |text: String| Kubeconfig::parse(text.as_bytes(), Path::new("")).unwrap();
    let mut merged = parse(with_user("{token: first}") + "current-context: ''");
    merged.merge(parse(with_user("{token: second}") + "current-context: x"));
    assert_eq!(merged.current_context.as_deref(), Some("x"));
    assert_eq!(merged.users["u"].token.as_deref(), Some("first"));
}

#[test]
fn a_file_past_the_limit_is_refused() {
    assert!(matches!(
        Kubeconfig::from_reader(io::repeat(b'#'), Path::new("")),
        Err(Error::TooLarge)
    ));
}

#[test]
fn a_stored_kubeconfig_has_a_limit_in_bytes_and_one_in_values() {
    let with = |more: String| stored((with_user("{token: t}") + &more).as_bytes());
    let list = |item, count| vec![item; count].join(",");
    assert!(with(format!("#{}", " ".repeat(500 << 10))).is_ok());
    assert!(with(format!("a: [{}]", list("0", 19_000))).is_ok());
    for refused in [
        with(format!("#{}", " ".repeat(512 << 10))),
        with(format!("a: [{}]", list("0", 20_000))),
        with(format!(
            "a: &a [{}]\nb: [{}]",
            list("0", 200),
            list("*a", 200)
        )),
        stored(format!(r#"{{"users":[{}]}}"#, list("{}", 20_000)).as_bytes()),
    ] {
        assert!(
            matches!(refused, Err(Error::TooLargeToStore)),
            "{refused:?}"
        );
    }
}

#[test]
fn a_file_of_ten_thousand_short_contexts_is_within_the_limits() {
    let list = |entry: &str| -> String {
        (0..10_000)
            .map(|n| format!("- name: c{n}\n  {entry}\n"))
            .collect()
    };
    let text = format!(
        "clusters:\n{}users:\n{}contexts:\n{}",
        list("cluster:\n    server: https://192.0.2.1:6443"),
        list("user:\n    token: abcdef.0123456789abcdef"),
        list("context:\n    cluster: c1\n    user: c1"),
    );
    let kubeconfig = Kubeconfig::parse(text.as_bytes(), Path::new("")).unwrap();
    assert_eq!(kubeconfig.context_names().count(), 10_000);
}

#[test]
fn no_part_of_a_password_in_the_address_is_quoted() {
    for server in [
        "s3cr3t:1#x@h",
        "s3cr3t:1?x@h",
        "me:s3cr3t@",
        "me:s3cr3t@h:x",
    ] {
        let text = with_user("{token: t}").replace("//h", &format!("//{server}"));
        let error = stored(text.as_bytes()).unwrap_err().to_string();
        assert!(
            error.contains("address") && !error.contains("s3cr3t"),
            "{error}"
        );
    }
}

fn written(connection: &Connection) -> String {
    let mut export = Export::default();
    export.add_user("u", &connection.credential);
    export.add_context("c", &connection.server, Some("u"), None);
    yaml::to_string(&export.finish(None)).unwrap()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn damage_never_panics_or_leaks_and_reading_twice_equals_once(at in 0..160usize, cut in 0..6usize, junk in "[ -~\n\t]{0,4}") {
        let mut text = with_user("{token: s3cr3tmarker}");
        let at = at.min(text.len());
        text.replace_range(at..(at + cut).min(text.len()), &junk);
        match stored(text.as_bytes()) {
            Ok(once) => prop_assert_eq!(stored(written(&once).as_bytes()).unwrap(), once),
            Err(error) => prop_assert!(!error.to_string().contains("s3cr3t"), "{}", error),
        }
    }

    #[test]
    fn any_token_survives_an_export(token in "[!-~]([ -~]{0,200}[!-~])?", insecure: bool) {
        let server = Server::new("h".parse().unwrap(), if insecure { Trust::Insecure } else { Trust::SystemRoots });
        let connection = Connection { server, credential: Credential::Token(Token::new(token).unwrap()) };
        prop_assert_eq!(stored(written(&connection).as_bytes()).unwrap(), connection);
    }
}
