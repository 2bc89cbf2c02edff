//! The commands of a page, each with the output that the page shows for it.

/// What a page shows where the user answers a question.
const CONSENT: &str = "[y/N] y";

#[derive(Debug, PartialEq)]
pub struct Step {
    pub command: String,
    shown: Vec<String>,
}

/// Each line of an `sh` block, and each line after `$ ` in a `console` block.
pub fn steps(page: &str) -> Vec<Step> {
    let parts = Vec::from_iter(page.split("```"));
    let mut steps: Vec<Step> = Vec::new();
    for [before, block] in parts.as_chunks().0 {
        let last_line = before.lines().last().unwrap_or_default();
        let (prompt, lines) = match block.split_once('\n') {
            _ if last_line.starts_with("<!-- not run: ") => continue,
            Some(("sh", lines)) => ("", lines),
            Some(("console", lines)) => ("$ ", lines),
            _ => continue,
        };
        for line in lines.replace("\\\n", " ").lines() {
            match line.strip_prefix(prompt) {
                Some(command) => steps.push(Step {
                    command: command.to_owned(),
                    shown: Vec::new(),
                }),
                None => steps.last_mut().unwrap().shown.push(line.to_owned()),
            }
        }
    }
    steps
}

impl Step {
    pub fn is_asked(&self) -> bool {
        self.shown.iter().any(|line| line.ends_with(CONSENT))
    }

    /// A command must succeed, unless the page shows its error.
    pub fn exit_code(&self) -> i32 {
        let is_error = |line: &String| line.to_lowercase().starts_with("error");
        self.shown.iter().any(is_error).into()
    }

    /// The first piece of what the page shows that is not in `output`, in its order.
    pub fn first_missing(&self, output: &str) -> Option<&str> {
        let output = normalised(output);
        let mut rest = output.as_str();
        let mut pieces = self.shown.iter().flat_map(|line| line.split('…'));
        pieces.find(|piece| {
            let found = rest.split_once(&normalised(&piece.replace(CONSENT, "[y/N]")));
            found.map(|(_, after)| rest = after).is_none()
        })
    }
}

/// Ports, times and ages differ between runs, and the width of columns with them. A number that
/// stands alone is a count, and must be the same.
fn normalised(text: &str) -> String {
    let word = |word: &str| match word.parse::<u64>() {
        Ok(_) => word.to_owned(),
        Err(_) => word.replace(|c: char| c.is_ascii_digit(), ""),
    };
    Vec::from_iter(text.split_whitespace().map(word)).join(" ")
}

#[test]
fn a_step_passes_only_with_what_the_page_shows() {
    let page = "```yaml\na: b\n```\n<!-- not run: why -->\n```sh\nskipped\n```\n\
        ```console\n$ ask\nat :80, used by 1\nError: … refused\n```\n```sh\nlong \\\nline\n```";
    let [ask, long] = steps(page).try_into().unwrap();
    assert_eq!((&*long.command, long.exit_code()), ("long  line", 0));
    assert_eq!(ask.exit_code(), 1);
    let missing = |output| ask.first_missing(output);
    assert_eq!(
        missing("at :443,  used by 1\nmore\nError: it is refused"),
        None
    );
    assert!(missing("at :443, used by 2\nError: it is refused").is_some());
    assert!(missing("Error: it is refused\nat :443, used by 1").is_some());
}
