//! The CSV file of `--data-file`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;

use crate::input::format_location;

/// In order of preference, if the header has several of them equally often.
const DELIMITERS: [u8; 4] = *b"\t;,|";
const BYTE_ORDER_MARK: char = '\u{feff}';

/// The values of all rows in one buffer. No error quotes one, since it may be a credential.
#[derive(Debug, Default)]
pub(crate) struct DataFile {
    path: PathBuf,
    /// In lower case.
    columns: Vec<String>,
    /// By name. `None` for a name that several columns have.
    column_indices: OnceLock<HashMap<String, Option<usize>>>,
    header_line_number: usize,
    values: String,
    value_ends: Vec<u32>,
    /// For each row.
    line_numbers: Vec<u32>,
}

impl DataFile {
    pub(crate) fn parse(text: &str, path: &Path) -> Result<Self> {
        let (declared_delimiter, content) = split_delimiter_line(text);
        let delimiter = declared_delimiter.unwrap_or_else(|| detect_delimiter(content));
        let mut file = Self { path: path.to_owned(), ..Self::default() };
        let (mut reader, mut record) = (create_reader(content, delimiter), StringRecord::new());
        let mut line_number = 1 + usize::from(declared_delimiter.is_some());
        let mut start = 0;
        while reader.read_record(&mut record).with_context(|| path.display().to_string())? {
            // The reader stops between the CR and the LF of a line's end.
            let mut end = reader.position().byte() as usize;
            end += usize::from(content[..end].ends_with('\r') && content[end..].starts_with('\n'));
            let raw = &content[start..end];
            let (blank_lines, raw) =
                raw.split_at(raw.len() - raw.trim_start_matches(['\r', '\n']).len());
            line_number += count_line_ends(blank_lines);
            trim_fields(&record, raw, delimiter.into())
                .and_then(|fields| file.add_record(fields, raw, line_number))
                .with_context(|| format_location(path, line_number))?;
            line_number += count_line_ends(raw);
            start = end;
        }
        ensure!(
            file.row_count() > 0,
            "{} has no data rows; it needs a header that names the columns, and then the rows",
            path.display()
        );
        Ok(file)
    }

    fn add_record(&mut self, mut fields: Vec<&str>, raw: &str, line_number: usize) -> Result<()> {
        // Spreadsheets pad rows with empty cells.
        let used_count =
            fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1);
        if used_count == 0 {
            return Ok(());
        }
        if self.columns.is_empty() {
            self.columns =
                fields[..used_count].iter().map(|name| name.trim().to_lowercase()).collect();
            self.header_line_number = line_number;
            return Ok(());
        }
        let column_count = self.columns.len();
        fields.truncate(used_count.max(column_count));
        ensure!(
            fields.len() == column_count,
            "the row has {} fields, and the header on line {} has {column_count}; the first row \
             must name the columns, and a value that contains the delimiter must be quoted",
            fields.len(),
            self.header_line_number
        );
        // Concatenated files repeat the header. A single value may equal its column's name by chance.
        let is_column_name = |(field, name): (&&str, &String)| {
            field.trim().chars().flat_map(char::to_lowercase).eq(name.chars())
        };
        if (column_count > 1 || raw.starts_with(BYTE_ORDER_MARK))
            && fields.iter().zip(&self.columns).all(is_column_name)
        {
            return Ok(());
        }
        for field in fields {
            self.values.push_str(field);
            self.value_ends.push(self.values.len().try_into()?);
        }
        self.line_numbers.push(line_number.try_into()?);
        Ok(())
    }

    pub(crate) fn row_count(&self) -> usize {
        self.line_numbers.len()
    }

    /// The index of the column called `name`, in any letter case.
    pub(crate) fn find_column(&self, name: &str) -> Result<Option<usize>> {
        let name = name.to_lowercase();
        let indices = self.column_indices.get_or_init(|| {
            let mut indices = HashMap::new();
            for (index, column) in self.columns.iter().enumerate() {
                indices.entry(column.clone()).and_modify(|own| *own = None).or_insert(Some(index));
            }
            indices
        });
        match indices.get(&name).filter(|_| !name.is_empty()) {
            Some(None) => {
                bail!("{} has several columns called {name}", self.format_header_location())
            }
            index => Ok(index.copied().flatten()),
        }
    }

    #[inline]
    pub(crate) fn get_value(&self, row_index: usize, column_index: usize) -> &str {
        let index = row_index * self.columns.len() + column_index;
        let start = index.checked_sub(1).map_or(0, |previous| self.value_ends[previous]);
        &self.values[start as usize..self.value_ends[index] as usize]
    }

    /// Calls `validate` with each value of a column. An error is given the value's location.
    pub(super) fn validate_column(
        &self,
        column_index: usize,
        validate: impl Fn(&str) -> Result<()>,
    ) -> Result<()> {
        self.line_numbers.iter().enumerate().try_for_each(|(row_index, &line_number)| {
            validate(self.get_value(row_index, column_index)).with_context(|| {
                let location = format_location(&self.path, line_number as usize);
                format!("{location}, column {}", self.columns[column_index])
            })
        })
    }

    /// A notice about the first row with an empty value in one of `column_indices`. Such a row is
    /// often a total or a second header, but it may be intended.
    pub(super) fn describe_empty_values(&self, column_indices: &[usize]) -> Option<String> {
        let mut rows = (0..self.row_count()).filter_map(|row_index| {
            let is_empty = |&&column: &&usize| self.get_value(row_index, column).is_empty();
            Some((self.line_numbers[row_index], *column_indices.iter().find(is_empty)?))
        });
        let (line_number, column_index) = rows.next()?;
        Some(format!(
            "{}: the column {} is empty; rows that are sent with an empty value: {}",
            format_location(&self.path, line_number as usize),
            self.columns[column_index],
            1 + rows.count()
        ))
    }

    pub(super) fn format_header_location(&self) -> String {
        format!("the header in {}", format_location(&self.path, self.header_line_number))
    }
}

fn create_reader(content: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(content.as_bytes())
}

/// Splits off Excel's `sep=;` line.
fn split_delimiter_line(text: &str) -> (Option<u8>, &str) {
    let text = text.trim_start_matches(BYTE_ORDER_MARK);
    let (line, rest) = text.split_once('\n').unwrap_or((text, ""));
    match line.trim_end_matches('\r').trim_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter] if *delimiter != b'"' => {
            (Some(*delimiter), rest.trim_start_matches(BYTE_ORDER_MARK))
        }
        _ => (None, text),
    }
}

/// The delimiter that divides the header into the most fields, or a comma if none divides it.
fn detect_delimiter(content: &str) -> u8 {
    let count_fields = |delimiter| {
        let mut records = create_reader(content, delimiter).into_records().map_while(Result::ok);
        let header = records.find(|record| !record.as_slice().trim().is_empty());
        header.map_or(0, |header| header.len())
    };
    let counts = DELIMITERS.into_iter().rev().map(|delimiter| (delimiter, count_fields(delimiter)));
    let best = counts.filter(|&(_, count)| count > 1).max_by_key(|&(_, count)| count);
    best.map_or(b',', |(delimiter, _)| delimiter)
}

/// The fields of `record`, without the whitespace around unquoted ones. They are compared with
/// the `raw` text, because the reader accepts any quoting: an unclosed quote would silently take
/// the remaining rows into one value.
fn trim_fields<'a>(
    record: &'a StringRecord,
    mut raw: &str,
    delimiter: char,
) -> Result<Vec<&'a str>> {
    let trim_field = |field: &'a str| {
        if raw.starts_with('"') {
            let value_end = field.trim_end_matches(' ').len();
            // The reader appends spaces after the closing quote to the value.
            let quoted = format!("\"{}", field[..value_end].replace('"', "\"\""));
            let rest = raw.strip_prefix(&quoted).unwrap_or_default();
            let space_count = rest.len() - rest.trim_start_matches(' ').len();
            let rest = rest[space_count..].strip_prefix('"').context(
                "a quoted value is not closed, or has text after its closing quote; \
                 write a quote inside it as two quotes",
            )?;
            let rest = rest.trim_start_matches(' ');
            raw = rest.strip_prefix(delimiter).unwrap_or(rest);
            return Ok(&field[..field.len().min(value_end + space_count)]);
        }
        raw = raw.get(field.len() + 1..).unwrap_or_default();
        let value = field.trim_matches(|c: char| c.is_whitespace() || c == BYTE_ORDER_MARK);
        ensure!(
            !value.starts_with('"'),
            "remove the space or byte order mark before an opening quote"
        );
        Ok(value)
    };
    record.iter().map(trim_field).collect()
}

fn count_line_ends(text: &str) -> usize {
    let bytes = text.as_bytes();
    let is_line_end = |&index: &usize| bytes[index..].get(..2) != Some(b"\r\n");
    memchr::memchr2_iter(b'\r', b'\n', bytes).filter(is_line_end).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_rows(text: &str) -> Result<Vec<[String; 2]>> {
        let file = DataFile::parse(text, Path::new("users.csv"))?;
        let [id, name] = ["id", "name"].map(|name| file.find_column(name));
        let columns = [id?.context("no id")?, name?.context("no name")?];
        let get_row = |row| columns.map(|column| file.get_value(row, column).to_owned());
        Ok((0..file.row_count()).map(get_row).collect())
    }

    #[test]
    fn a_file_as_a_spreadsheet_saves_it_has_the_same_rows() {
        for text in [
            "id,name\n007,Zoë\n2,\"a,b;c\"\n3,\n",
            "\u{feff}ID;Name\r\n007;Zoë\r\n;\r\n\r\n2;\"a,b;c\"\r\n3;",
            "sep=|\nid|name\n007|Zoë\n2|a,b;c\n3|\n",
            "\t\nname\tid\nZoë\t007\na,b;c\t2\n\t3\n",
            "id,name\r007,Zoë\r2,\"a,b;c\"\r3,\r",
            ",,,\n,id,name,\n,007,Zoë,\n,2,\"a,b;c\",,\n,3,\n,,,\n",
            " id , name \n 007 , Zoë\u{a0}\n2,\"a,b;c\" \n  \n3, \n",
            "\"id\";\"name\"\n\"007\";\"Zoë\"\n\"2\";\"a,b;c\"\n\"3\";\"\"",
            "id,name\n007,Zoë\n\u{feff}Id,Name\n2,\"a,b;c\"\n3,",
        ] {
            let rows = parse_rows(text).unwrap();
            assert_eq!(rows, [["007", "Zoë"], ["2", "a,b;c"], ["3", ""]], "{text:?}");
        }
    }

    #[test]
    fn a_quoted_value_is_kept_exactly() {
        let rows = parse_rows("id,name\n\" 1 \" ,\"say \"\"hi\"\"\r\nnow\"\n2,5\" disk").unwrap();
        assert_eq!(rows, [[" 1 ", "say \"hi\"\r\nnow"], ["2", "5\" disk"]]);
    }

    #[test]
    fn an_ambiguous_file_is_refused_by_line_number_and_never_quoted() {
        for (text, cause) in [
            ("id,name\r\n\r\n1,\"a\r\nb\"\r\n2,hunter2,x\r\n", "line 5: the row has 3 fields"),
            ("sep=,\nid,name\nhunter2\n", "line 3: the row has 1 fields"),
            ("Export\nid,name\n1,hunter2", "the header on line 1 has 1"),
            ("id,name\n1,\"hunter2\n2,b\n", "line 2: a quoted value is not closed"),
            ("id,name\n1,\"hunter2\n2,\"b\"\n", "line 2: a quoted value is not closed"),
            ("id,name\n1, \"hunter2\"\n", "line 2: remove the space"),
            ("id,name,NAME\n1,hunter2,b\n", "several columns called name"),
            ("id,name\n,\n", "has no data rows"),
            ("", "has no data rows"),
        ] {
            let error = format!("{:#}", parse_rows(text).unwrap_err());
            assert!(error.contains(cause) && !error.contains("hunter2"), "{text:?}: {error}");
        }
    }
}
