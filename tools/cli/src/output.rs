// SPDX-License-Identifier: GPL-2.0 OR MIT

//! All that is printed goes through here, so that nothing read from a host can steer a terminal.

use anstyle::Style;
use anyhow::{Context, Result};
use rs_peermem_host::{escape, is_unsafe_to_print};
use serde::Serialize;
use std::io::{self, ErrorKind, Write};
use std::time::{Duration, UNIX_EPOCH};

/// The exit status of a command that could not run, or could not tell.
pub const COULD_NOT_TELL: u8 = 2;

pub fn exit_status(is_well: Option<bool>) -> u8 {
    is_well.map_or(COULD_NOT_TELL, |is_well| u8::from(!is_well))
}

/// `seconds` since 1970, as RFC 3339 has it.
pub fn time(seconds: u64) -> String {
    const LAST_SECOND_OF_9999: u64 = 253_402_300_799;
    let time = UNIX_EPOCH + Duration::from_secs(seconds.min(LAST_SECOND_OF_9999));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Text for standard output.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.styled(&[(Style::new(), text.as_ref())]);
    }

    pub fn lines(&mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        lines.into_iter().for_each(|line| self.line(line));
    }

    pub fn styled(&mut self, parts: &[(Style, &str)]) {
        for (style, text) in parts {
            self.0 += &format!("{style}{}{style:#}", escape(text));
        }
        self.0.truncate(self.0.trim_end_matches(' ').len());
        self.0.push('\n');
    }

    /// Rows, with their columns lined up.
    pub fn table(&mut self, rows: &[Vec<String>]) {
        let width = |cell: &String| escape(cell).chars().count();
        let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest = |column| rows.iter().flat_map(|row| row.get(column)).map(width).max();
        let widths: Vec<usize> = (0..columns).filter_map(widest).collect();
        for row in rows {
            let cells = row.iter().zip(&widths);
            let padded =
                cells.map(|(cell, room)| cell.clone() + &" ".repeat(room + 2 - width(cell)));
            self.line(padded.collect::<String>());
        }
    }

    /// A blank line and a table, if there are any rows.
    pub fn section<const N: usize>(
        &mut self,
        heading: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows = [heading.map(String::from)].into_iter().chain(rows);
        let rows: Vec<Vec<String>> = rows.map(Vec::from).collect();
        if rows.len() > 1 {
            self.line("");
            self.table(&rows);
        }
    }

    /// In colour only on a terminal, and without `NO_COLOR`.
    pub fn print(&self) -> Result<()> {
        write(anstream::stdout(), self.0.as_bytes())
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    // JSON itself escapes only the control characters below a space.
    let escape = |c: char| match c != '\n' && is_unsafe_to_print(c) {
        true => format!("\\u{:04x}", u32::from(c)),
        false => String::from(c),
    };
    let text = serde_json::to_string_pretty(value)? + "\n";
    let text: String = text.chars().map(escape).collect();
    write(io::stdout(), text.as_bytes())
}

/// A reader that has seen enough is no error, and does not change the exit status.
pub fn write(mut out: impl Write, bytes: &[u8]) -> Result<()> {
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

/// A line on standard error.
pub fn progress(line: &str) {
    let _ = writeln!(io::stderr(), "{}", escape(line));
}
