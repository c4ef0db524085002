// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The tools that the checks need besides cargo.

use crate::command::run;
use anyhow::{ensure, Result};
use xshell::{cmd, Shell};

pub struct Tool {
    name: &'static str,
    debian_package: &'static str,
    /// A line of shell that succeeds if the tool is there.
    probe: &'static str,
}

const fn tool(name: &'static str, debian_package: &'static str, probe: &'static str) -> Tool {
    Tool {
        name,
        debian_package,
        probe,
    }
}

pub const BINDGEN: Tool = tool("bindgen", "bindgen", "bindgen --version");
pub const CLANG_HEADERS: Tool = tool(
    "clang's own stddef.h, which bindgen reads,",
    "clang",
    "bindgen /dev/null -- -x c -include stddef.h",
);
pub const CLIPPY: Tool = tool("clippy", "rust-clippy", r#""$CARGO" clippy --version"#);
pub const FLAKE8: Tool = tool("flake8", "flake8", "command -v flake8");
pub const OPENSSL: Tool = tool("openssl", "openssl", "command -v openssl");
pub const RSYNC: Tool = tool("rsync", "rsync", "command -v rsync");
pub const RUSTFMT: Tool = tool("rustfmt", "rustfmt", "rustfmt --version");
pub const SHELLCHECK: Tool = tool("shellcheck", "shellcheck", "command -v shellcheck");
pub const VERBS_HEADER: Tool = tool(
    "the header infiniband/verbs.h",
    "libibverbs-dev",
    "cc -E -include infiniband/verbs.h -x c /dev/null",
);

/// Fails, naming each of `tools` that is missing.
pub fn require(tools: &[Tool]) -> Result<()> {
    let (sh, mut missing) = (Shell::new()?, Vec::new());
    for tool in tools {
        if run(cmd!(sh, "sh -c").arg(tool.probe)).is_err() {
            let (name, package) = (tool.name, tool.debian_package);
            missing.push(format!("{name} is missing; Debian's package is {package}"));
        }
    }
    ensure!(missing.is_empty(), "{}", missing.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_missing_tool_is_named_with_its_package() {
        let tools = [
            tool("one", "first", "false"),
            tool("two", "second", "true"),
            tool("three", "third", "/no/such/program"),
        ];
        assert_eq!(
            require(&tools).unwrap_err().to_string(),
            "one is missing; Debian's package is first\n\
             three is missing; Debian's package is third"
        );
    }
}
