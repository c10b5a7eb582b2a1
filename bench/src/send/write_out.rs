//! The format of curl's `--write-out`.

use anyhow::Result;
use serde_json::json;

use super::exit::Outcome;
use super::output::Output;
use super::record::{Record, Value, decode_header_value};
use crate::{input, terminal};

const ESCAPES: [(&str, char); 4] = [("%%", '%'), ("\\n", '\n'), ("\\r", '\r'), ("\\t", '\t')];

enum Token {
    Text(String),
    Variable(String),
    Header(String),
}

pub(super) struct WriteOut(Vec<Token>);

impl WriteOut {
    /// `argument` is a format, or `@FILE` for one in a file, whose line breaks are dropped.
    pub(super) fn read(argument: &str) -> Result<Self> {
        Ok(match argument.strip_prefix('@') {
            Some(path) => Self::parse(&input::text(path.as_ref())?.replace(['\r', '\n'], "")),
            None => Self::parse(argument),
        })
    }

    fn parse(mut format: &str) -> Self {
        let (mut tokens, mut text) = (Vec::new(), String::new());
        while let Some(character) = format.chars().next() {
            let split_name = |opening| format.strip_prefix(opening)?.split_once('}');
            let variable =
                split_name("%{").map(|(name, rest)| (Token::Variable(name.into()), rest));
            let header =
                split_name("%header{").map(|(name, rest)| (Token::Header(name.into()), rest));
            if let Some((token, rest)) = variable.or(header) {
                tokens.extend([Token::Text(std::mem::take(&mut text)), token]);
                format = rest;
            } else if let Some((_, escaped)) = ESCAPES.iter().find(|(e, _)| format.starts_with(e)) {
                text.push(*escaped);
                format = &format[2..];
            } else {
                // An unknown escape is kept whole, so `\\n` is not a line break.
                let count = if character == '\\' { 2 } else { 1 };
                let length = format.chars().take(count).map(char::len_utf8).sum();
                text.push_str(&format[..length]);
                format = &format[length..];
            }
        }
        tokens.push(Token::Text(text));
        Self(tokens)
    }

    pub(super) fn write(&self, record: &Record) -> Outcome {
        let variables = record.list_variables();
        let (mut stdout, mut stderr, mut uses_stderr) = (String::new(), String::new(), false);
        for token in &self.0 {
            let text = if uses_stderr { &mut stderr } else { &mut stdout };
            match token {
                Token::Text(literal) => text.push_str(literal),
                Token::Header(name) => {
                    text.extend(record.headers.get(name).map(decode_header_value))
                }
                Token::Variable(name) => match name.as_str() {
                    "stdout" | "stderr" => uses_stderr = name == "stderr",
                    "onerror" if record.failure.is_none() => break,
                    "onerror" => {}
                    "json" => text.push_str(&format_json(&variables)),
                    "header_json" => text.push_str(&format_header_json(record)),
                    _ => match variables.iter().find(|(known, _)| known == name) {
                        Some((_, value)) => text.push_str(&format_value(value)),
                        None => terminal::notice(format!("-w has no variable %{{{name}}}")),
                    },
                },
            }
        }
        terminal::print_aside(&stderr);
        Output::default().write(stdout.as_bytes())
    }
}

fn format_value(value: &Value) -> String {
    match value {
        Value::Text(text) => text.clone().unwrap_or_default(),
        Value::Integer(integer) => integer.to_string(),
        Value::Status(status) => format!("{status:03}"),
        Value::Seconds(duration) => {
            format!("{}.{:06}", duration.as_secs(), duration.subsec_micros())
        }
    }
}

fn format_json(variables: &[(&str, Value)]) -> String {
    let members = variables.iter().map(|(name, value)| match value {
        Value::Text(text) => format!("\"{name}\":{}", json!(text)),
        Value::Status(status) => format!("\"{name}\":{status}"),
        _ => format!("\"{name}\":{}", format_value(value)),
    });
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

/// One header on each line, as in curl.
fn format_header_json(record: &Record) -> String {
    let members = record.headers.keys().map(|name| {
        let values = Vec::from_iter(record.headers.get_all(name).iter().map(decode_header_value));
        format!("{}:{}", json!(name.as_str()), json!(values))
    });
    format!("{{{}\n}}", Vec::from_iter(members).join(",\n"))
}
