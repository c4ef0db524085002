// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Each link in the README, the changelog and the manual leads to a file and to a heading.

use anyhow::{ensure, Result};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use std::fs;
use std::path::{Path, PathBuf};

pub fn links() -> Result<()> {
    let mut pages = vec![PathBuf::from("README.md"), PathBuf::from("CHANGELOG.md")];
    for entry in fs::read_dir("Documentation")? {
        pages.extend(
            Some(entry?.path()).filter(|path| path.extension().is_some_and(|it| it == "md")),
        );
    }
    let mut all = Vec::new();
    for page in pages {
        all.extend(
            broken(&page)?
                .iter()
                .map(|link| format!("{}: {link}", page.display())),
        );
    }
    ensure!(
        all.is_empty(),
        "these links lead nowhere:\n{}",
        all.join("\n")
    );
    Ok(())
}

/// Links to other sites are not followed.
fn broken(page: &Path) -> Result<Vec<String>> {
    let text = fs::read_to_string(page)?;
    let links = Parser::new_ext(&text, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            Some(dest_url.into_string())
        }
        _ => None,
    });
    let leads_somewhere = |link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() {
            page.into()
        } else {
            page.with_file_name(file)
        };
        fs::read_to_string(target).is_ok_and(|text| {
            anchor.is_empty() || anchors(&text).iter().any(|known| known == anchor)
        })
    };
    Ok(links
        .filter(|link| !link.contains("://") && !leads_somewhere(link))
        .collect())
}

/// As GitHub makes them of the headings.
fn anchors(text: &str) -> Vec<String> {
    let (mut anchors, mut words) = (Vec::new(), String::new());
    for event in Parser::new(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => words.clear(),
            Event::Text(text) | Event::Code(text) => words += &text,
            Event::End(TagEnd::Heading(_)) => {
                words.retain(|c| c.is_alphanumeric() || " -_".contains(c));
                anchors.push(words.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_link_to_a_missing_file_or_heading_is_found() {
        let sh = xshell::Shell::new().unwrap();
        let dir = sh.create_temp_dir().unwrap();
        let page = dir.path().join("a.md");
        let text =
            "# `/dev/x`, or not\n[](#devx-or-not) [](a.md) [](b.md) [](a.md#other) `[](c.md)`";
        sh.write_file(&page, text).unwrap();
        assert_eq!(super::broken(&page).unwrap(), ["b.md", "a.md#other"]);
    }
}
