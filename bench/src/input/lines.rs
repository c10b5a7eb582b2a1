//! The lines of header files and targets files.

use std::path::Path;

use anyhow::{Context, Result, anyhow};

/// Calls `read_line` with the number and trimmed text of each line that is neither blank nor a
/// `#` comment. An error is given the line's location.
pub(crate) fn read_lines(
    text: &str,
    path: &Path,
    mut read_line: impl FnMut(usize, &str) -> Result<()>,
) -> Result<()> {
    read_lines_with_blanks(text, path, |number, line| match line {
        "" => Ok(()),
        line => read_line(number, line),
    })
}

/// As [`read_lines`], but a blank line is passed too, as empty text.
pub(crate) fn read_lines_with_blanks(
    text: &str,
    path: &Path,
    mut read_line: impl FnMut(usize, &str) -> Result<()>,
) -> Result<()> {
    (1..).zip(text.lines()).try_for_each(|(number, line)| {
        // Files that were concatenated keep a byte order mark each.
        let line = line.trim_start_matches(|c: char| c == '\u{feff}' || c.is_whitespace());
        let result = match line.trim_end() {
            line if line.contains('\r') => {
                Err(anyhow!("its lines end in a lone CR; save the file with LF or CRLF"))
            }
            line if line.starts_with('#') => Ok(()),
            line => read_line(number, line),
        };
        result.with_context(|| format_location(path, number))
    })
}

pub(crate) fn format_location(path: &Path, line_number: usize) -> String {
    format!("{}, line {line_number}", path.display())
}
