//! curl's URL globbing: `{one,two}`, `[1-100]`, `[001-100:5]` and `[a-z]`.

use std::mem;

use anyhow::{Context, Result, ensure};

const SPECIAL_CHARACTERS: [char; 4] = ['[', ']', '{', '}'];

/// Text with patterns, each of which follows a literal prefix.
pub(super) struct Glob {
    patterns: Vec<(String, Pattern)>,
    suffix: String,
    expansion_count: u64,
}

enum Pattern {
    Set(Vec<String>),
    Range { first: u64, step: u64, count: u64, format: RangeFormat },
}

enum RangeFormat {
    Letter,
    Number { width: usize },
}

/// One text that a glob stands for.
pub(super) struct Expansion {
    pub(super) text: String,
    /// The value of each pattern.
    values: Vec<String>,
}

impl Glob {
    pub(super) fn from_literal(text: &str) -> Self {
        Self { patterns: Vec::new(), suffix: text.into(), expansion_count: 1 }
    }

    /// Brackets and braces that form no pattern are literal, as in `?filter[name]=x`, unless the
    /// text also has a pattern and so is ambiguous.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (mut patterns, mut literal, mut rest) = (Vec::new(), String::new(), text);
        let mut has_stray_character = false;
        while let Some(character) = rest.chars().next() {
            let literal_length = match character {
                '\\' if rest[1..].starts_with(SPECIAL_CHARACTERS) => {
                    rest = &rest[1..];
                    1
                }
                '[' if let Some(length) = measure_literal_brackets(rest) => length,
                '[' | '{' if let Some((pattern, after)) = Pattern::parse(rest)? => {
                    patterns.push((mem::take(&mut literal), pattern));
                    rest = after;
                    continue;
                }
                _ => {
                    has_stray_character |= SPECIAL_CHARACTERS.contains(&character);
                    character.len_utf8()
                }
            };
            literal.push_str(&rest[..literal_length]);
            rest = &rest[literal_length..];
        }
        ensure!(
            !has_stray_character || patterns.is_empty(),
            "it has a glob and also an unmatched bracket or brace; escape that with \\, or give -g"
        );
        let mut counts = patterns.iter().map(|(_, pattern)| pattern.count_values());
        let expansion_count = counts.try_fold(1, u64::checked_mul);
        let expansion_count = expansion_count.context("its globs have over 2^64 combinations")?;
        Ok(Self { patterns, suffix: literal, expansion_count })
    }

    /// Each expansion in turn, with the last pattern changing fastest.
    pub(super) fn expand(&self) -> impl Iterator<Item = Expansion> {
        (0..self.expansion_count).map(|index| {
            let (mut text, mut values) = (String::new(), Vec::new());
            let mut stride = self.expansion_count;
            for (prefix, pattern) in &self.patterns {
                stride /= pattern.count_values();
                let value = pattern.get_value(index / stride % pattern.count_values());
                text.extend([prefix.as_str(), &value]);
                values.push(value);
            }
            Expansion { text: text + &self.suffix, values }
        })
    }
}

/// The text between a leading `[` and its `]`, and the text after that.
fn split_brackets(text: &str) -> Option<(&str, &str)> {
    let (inside, after) = text[1..].split_at(text[1..].find(SPECIAL_CHARACTERS)?);
    Some((inside, after.strip_prefix(']')?))
}

/// The length of a leading `[]` or IPv6 address.
fn measure_literal_brackets(text: &str) -> Option<usize> {
    let (inside, _) = split_brackets(text)?;
    let address = inside.split('%').next().unwrap_or_default();
    (inside.is_empty() || address.parse::<std::net::Ipv6Addr>().is_ok()).then(|| inside.len() + 2)
}

impl Pattern {
    /// The pattern at the start of `text`, if there is one, and the text after it.
    fn parse(text: &str) -> Result<Option<(Self, &str)>> {
        if let Some(after_brace) = text.strip_prefix('{') {
            return Ok(Self::parse_set(after_brace));
        }
        let Some((inside, after)) = split_brackets(text) else { return Ok(None) };
        let Some((first, last, step, format)) = parse_range(inside) else { return Ok(None) };
        ensure!(first <= last && step > 0, "the range [{inside}] is empty");
        let count = ((last - first) / step).saturating_add(1);
        Ok(Some((Self::Range { first, step, count, format }, after)))
    }

    /// Braces that hold a quotation mark are JSON, which expansion would corrupt.
    fn parse_set(text: &str) -> Option<(Self, &str)> {
        let (mut values, mut characters) = (vec![String::new()], text.chars());
        loop {
            match characters.next()? {
                '}' if values == [""] => return None,
                '}' => return Some((Self::Set(values), characters.as_str())),
                '{' | '[' | ']' | '"' => return None,
                ',' => values.push(String::new()),
                '\\' => values.last_mut()?.push(characters.next()?),
                character => values.last_mut()?.push(character),
            }
        }
    }

    fn count_values(&self) -> u64 {
        match self {
            Self::Set(values) => values.len() as u64,
            Self::Range { count, .. } => *count,
        }
    }

    fn get_value(&self, index: u64) -> String {
        match self {
            Self::Set(values) => values[index as usize].clone(),
            Self::Range { first, step, format, .. } => match (first + index * step, format) {
                (code, RangeFormat::Letter) => char::from(code as u8).into(),
                (number, RangeFormat::Number { width }) => {
                    let digits = number.to_string();
                    "0".repeat(width.saturating_sub(digits.len())) + &digits
                }
            },
        }
    }
}

/// The first value, last value, step and format of `FIRST-LAST[:STEP]`.
fn parse_range(text: &str) -> Option<(u64, u64, u64, RangeFormat)> {
    let (bounds, step) = text.split_once(':').unwrap_or((text, "1"));
    let ((first, last), step) = (bounds.split_once('-')?, step.parse().ok()?);
    if let (&[first], &[last]) = (first.as_bytes(), last.as_bytes())
        && [u8::is_ascii_lowercase, u8::is_ascii_uppercase].iter().any(|is| is(&first) && is(&last))
    {
        return Some((first.into(), last.into(), step, RangeFormat::Letter));
    }
    let width = if first.starts_with('0') { first.len() } else { 0 };
    Some((first.parse().ok()?, last.parse().ok()?, step, RangeFormat::Number { width }))
}

impl Expansion {
    /// `name` with each `#N` replaced by the value of the Nth pattern.
    pub(super) fn substitute_values(&self, name: &[u8]) -> Vec<u8> {
        let mut parts = name.split(|&byte| byte == b'#');
        let mut substituted = parts.next().unwrap_or_default().to_vec();
        for part in parts {
            let (digits, rest) =
                part.split_at(part.iter().take_while(|byte| byte.is_ascii_digit()).count());
            let number = String::from_utf8_lossy(digits).parse::<usize>().ok();
            substituted.extend(match number.and_then(|n| self.values.get(n.checked_sub(1)?)) {
                Some(value) => [value.as_bytes(), rest].concat(),
                None => [b"#", part].concat(),
            });
        }
        substituted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Vec<String> {
        Glob::parse(text).unwrap().expand().take(3).map(|expansion| expansion.text).collect()
    }

    #[test]
    fn brackets_and_json_that_form_no_pattern_stay_as_typed() {
        for text in ["?a[b]=1&c[0]", r#"?q={"a":{"b":[1,2]},"c":3}"#, "[::1]:80/{", "é]{}\\"] {
            assert_eq!(expand(text), [text]);
        }
    }

    #[test]
    fn a_huge_range_is_expanded_lazily_and_an_overflow_is_refused() {
        assert_eq!(expand("[::1]/[0-18446744073709551615]")[2], "[::1]/2");
        for text in ["[1-9999999999][1-9999999999]", "[2-1]", "[1-2:0]", "{a,b}[c]"] {
            assert!(Glob::parse(text).is_err(), "{text}");
        }
    }
}
