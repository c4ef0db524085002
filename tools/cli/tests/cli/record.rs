// SPDX-License-Identifier: GPL-2.0 OR MIT

//! All that the program printed in a test, compared with the record in `records/`.
//!
//! After an intended change, run the tests with `INSTA_UPDATE=always`, and read `git diff`.

use std::cell::RefCell;
use std::process::Output;

thread_local! {
    static TEXT: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Compares the output of the test's commands with its record, when the test ends.
#[macro_export]
macro_rules! record {
    () => {
        let _record = $crate::record::Record(std::any::type_name_of_val(&|| ()));
    };
}

/// The path of a closure in the test.
pub struct Record(pub &'static str);

impl Drop for Record {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let path: Vec<&str> = self.0.split("::").collect();
        let text = TEXT.take();
        assert!(!text.is_empty(), "the test ran no command");
        insta::with_settings!({
            snapshot_path => format!("records/{}", path[1]),
            prepend_module_to_snapshot => false,
            omit_expression => true,
        }, {
            insta::assert_snapshot!(path[2], text);
        });
    }
}

/// Adds a command to the record. Temporary directories are written as `TMP`, and times as `TIME`.
pub fn add(arguments: &[&str], output: Output) -> Output {
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let text = format!(
        "$ {}\n{stdout}{stderr}[{}]\n\n",
        arguments.join(" "),
        output.status
    );
    let is_a_time = |word: &str| humantime::parse_rfc3339(word.trim_end_matches('.')).is_ok();
    let words = text
        .split_inclusive([' ', '"', '\n'])
        .map(|word| word.split_at(word.len() - 1));
    let text: String = words
        .flat_map(|(word, end)| [if is_a_time(word) { "TIME" } else { word }, end])
        .collect();
    let prefix = std::env::temp_dir().join(".tmp");
    let mut parts = text.split(prefix.to_str().unwrap());
    TEXT.with_borrow_mut(|all| {
        all.extend(parts.next());
        all.extend(parts.flat_map(|part| ["TMP", &part[6..]]));
    });
    output
}
