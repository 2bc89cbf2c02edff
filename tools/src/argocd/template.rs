//! Which of a cluster's parameters an ApplicationSet's template reads.
//!
//! Templates are not run. Their actions are searched for the parameter's name, in every spelling
//! that Argo CD's two template languages have, and a doubt counts as a yes.

/// The action that is given all parameters at once.
pub(super) const EVERYTHING: &str = ".";

/// The texts between `{{` and `}}`.
pub(super) fn actions(template: &str) -> impl Iterator<Item = &str> {
    let opened = template.split("{{").skip(1);
    opened.map(|rest| rest.split_once("}}").map_or(rest, |(action, _)| action))
}

/// `parameter` is in its flat form, such as `server`, `metadata.labels.env` or `values.app`.
pub(super) fn reads(action: &str, parameter: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || "._-/".contains(c);
    let words = || {
        let words = action.split(|c| !is_word(c));
        words.map(|word| word.trim_start_matches('.'))
    };
    if words().any(|word| word == parameter) || reads_everything(action) {
        return true;
    }
    let Some((map, key)) = parameter
        .strip_prefix("metadata.")
        .unwrap_or(parameter)
        .split_once('.')
    else {
        return false;
    };
    // As in `with .metadata`.
    let takes = |name| words().any(|word| word.rsplit('.').next() == Some(name));
    if takes("metadata") && !takes("labels") && !takes("annotations") {
        return parameter.starts_with("metadata.");
    }
    // A quoted key may follow the map, as in `index .metadata.labels "env"` and
    // `dig "metadata" "labels" "env" "" .`. With anything else, any key may be read.
    takes(map)
        && action.split(map).skip(1).any(|rest| {
            let next = rest
                .trim_start_matches(['"', '\\'])
                .trim_start()
                .trim_start_matches('\\');
            let quoted = next
                .strip_prefix('"')
                .and_then(|it| it.split(['"', '\\']).next());
            !rest.starts_with('.') && quoted.is_none_or(|quoted| quoted == key)
        })
}

/// Whether the action reads anything inside a map or a list, such as `values`.
pub(super) fn reads_any_of(action: &str, collection: &str) -> bool {
    action.contains(collection) || reads_everything(action)
}

/// As in `toJson .`. With a quoted key right beside them, as in `index . "name"`, only that is read.
fn reads_everything(action: &str) -> bool {
    let words = action.split(|c: char| c.is_whitespace() || "()|".contains(c));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    words.iter().enumerate().any(|(at, word)| {
        let is_indexed = words
            .get(at + 1)
            .is_some_and(|it| it.starts_with(['"', '\\']));
        [EVERYTHING, "$"].contains(word) && !is_indexed && !words.contains(&"dig")
    })
}

/// Whether `template` is that parameter and nothing else.
pub(super) fn is_just(template: &str, parameter: &str) -> bool {
    let action = template
        .strip_prefix("{{")
        .and_then(|it| it.strip_suffix("}}"));
    action.is_some_and(|it| it.trim().trim_start_matches(['$', '.']) == parameter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_found_in_each_spelling() {
        const ENV: &str = "metadata.labels.env";
        for (template, parameter, is_read) in [
            ("web-{{name}}", "name", true),
            ("{{ $.name | lower }}", "name", true),
            ("name-{{.path.basename}}-{{.values.name}}", "name", false),
            ("{{metadata.labels.env}}", ENV, true),
            ("{{ .metadata.labels.env }}", ENV, true),
            (r#"{{ index .metadata.labels "env" }}"#, ENV, true),
            (r#"{{ dig "metadata" "labels" "env" "x" . }}"#, ENV, true),
            ("{{ range .metadata.labels }}", ENV, true),
            ("{{with .metadata}}{{.labels.env}}{{end}}", ENV, true),
            (
                r#"{{ index .metadata.labels (printf "%s-x" .app) }}"#,
                ENV,
                true,
            ),
            (r#"{{ index .values "app" }}"#, "values.app", true),
            ("{{ .values.app }}", "values.rev", false),
            ("{{ .metadata.labels.environment }}", ENV, false),
            (r#"{{ index .metadata.labels "tier" }}"#, ENV, false),
            ("{{ .metadata.annotations.env }}", ENV, false),
        ] {
            let found = actions(template).any(|action| reads(action, parameter));
            assert_eq!(found, is_read, "{template}");
        }
    }
}
