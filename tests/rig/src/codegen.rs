// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks the machine code that rustc made against the kernel's configuration.
//!
//! A protection that the kernel has must be there throughout. The freestanding object has all that
//! the compiler can give it, whatever the kernel, but for a shadow call stack, whose register it
//! must leave alone. Any other protection must be nowhere, which shows that the checks can tell.

use crate::arch::Arch;
use crate::host::Host;
use anyhow::{ensure, Context, Result};
use check::command::run;
use regex_lite::Regex;
use std::collections::BTreeSet;
use xshell::{cmd, Shell};

struct Function {
    name: String,
    /// Its section and offset.
    place: (String, u64),
    /// An instruction a line, with single spaces, and each followed by its relocations.
    code: String,
}

/// Its name, the options that each turn it on, whether the object has it throughout, and whether
/// it has it anywhere.
type Protection = (&'static str, &'static str, (bool, bool));

/// Returns the protections that both the kernel and the code have.
pub fn check(host: &Host) -> Result<String> {
    let object = Object::of(host)?;
    let (registers, protections) = match host.spec.arch() {
        Arch::X86_64 => (r"%([xyz]?mm\d|st\b|k\d)", x86_64(&object, host)?),
        Arch::Arm64 => (r"[ {][bhsdqvz]\d{1,2}\b|\b[wx]18\b", arm64(&object)?),
    };
    let floating = object.having(registers)?;
    ensure!(
        floating.is_empty(),
        "vector, floating-point or reserved registers in {floating:?}"
    );

    let mut found = Vec::new();
    for (name, options, (throughout, anywhere)) in protections {
        let in_kernel = options.split(' ').any(|option| host.kernel.has(option));
        let is_expected = match (host.spec.runtime, name) {
            ("freestanding", "shadow call stack") => false,
            ("freestanding", name) if name != "ORC" => true,
            _ => in_kernel,
        };
        if is_expected {
            ensure!(throughout && anywhere, "some code lacks {name}");
            found.extend(in_kernel.then_some(name));
        } else {
            ensure!(!anywhere, "the code has {name}, and should not");
        }
    }
    Ok(found.join(", "))
}

fn x86_64(object: &Object, host: &Host) -> Result<Vec<Protection>> {
    let replaced = |plain: &str, thunk: &str| -> Result<_> {
        Ok((
            object.having(plain)?.is_empty(),
            !object.having(thunk)?.is_empty(),
        ))
    };
    let framed = r"\A(endbr64\n)?push %rbp\nmov %rsp,%rbp|\npush %rbp\nmov %rsp,%rbp";
    // Padding is 16 bytes, which come before the first function too.
    let is_padded = |function: &&Function| object.padded.contains(&function.place);
    let padded = object.functions.iter().filter(is_padded).count();
    Ok(vec![
        (
            "retpolines",
            "MITIGATION_RETPOLINE RETPOLINE",
            replaced(r"(call|jmp) \*", "__x86_indirect_thunk")?,
        ),
        (
            "return thunks",
            "MITIGATION_RETHUNK RETHUNK",
            replaced(r"(?m)^ret", "__x86_return_thunk")?,
        ),
        (
            "IBT",
            "X86_KERNEL_IBT",
            object.each(object.called_indirectly(), r"\Aendbr64")?,
        ),
        (
            "call padding",
            "CALL_PADDING",
            (
                padded == object.functions.len(),
                padded > object.functions.len() / 2,
            ),
        ),
        (
            "frame pointers",
            "FRAME_POINTER",
            object.each(object.having(r"(?m)^(cs )?call")?, framed)?,
        ),
        ("ORC", "UNWINDER_ORC", orc(object, host)?),
    ])
}

fn arm64(object: &Object) -> Result<Vec<Protection>> {
    let saves_its_return = object.having(r"(?m)^st[rp] .*x30")?;
    let (landing_pads, _) = object.each(object.called_indirectly(), r"\A(bti c|paciasp)")?;
    Ok(vec![
        (
            "BTI",
            "ARM64_BTI_KERNEL",
            (landing_pads, !object.having("bti c")?.is_empty()),
        ),
        (
            "pointer authentication",
            "ARM64_PTR_AUTH_KERNEL",
            object.each(saves_its_return.clone(), "paciasp")?,
        ),
        (
            "shadow call stack",
            "SHADOW_CALL_STACK",
            object.each(saves_its_return.clone(), r"str x30, \[x18\], #8")?,
        ),
        (
            "frame pointers",
            "FRAME_POINTER",
            object.each(saves_its_return, r"(mov|add) x29, sp")?,
        ),
    ])
}

/// In the linked module, as some kernels run objtool only on that. Rust's object is its first.
fn orc(object: &Object, host: &Host) -> Result<(bool, bool)> {
    let (sh, module) = (Shell::new()?, host.module());
    let table = run(cmd!(sh, "objdump --reloc {module}"))?;
    let entries = table
        .split("RELOCATION RECORDS FOR ")
        .find(|it| it.starts_with("[.orc_unwind_ip]"));
    let starts: BTreeSet<_> = entries
        .into_iter()
        .flat_map(str::lines)
        .filter_map(target)
        .collect();
    // An entry lasts until the next, so each push has to be followed by one.
    let covered = object
        .after_pushes
        .iter()
        .filter(|place| starts.contains(place))
        .count();
    Ok((covered == object.after_pushes.len(), covered > 0))
}

/// Where a line of `objdump --reloc` leads.
fn target(line: &str) -> Option<(String, u64)> {
    let value = line.split_whitespace().nth(2)?;
    let (symbol, offset) = value.split_once("+0x").unwrap_or((value, "0"));
    Some((symbol.into(), u64::from_str_radix(offset, 16).ok()?))
}

#[derive(Default)]
struct Object {
    functions: Vec<Function>,
    /// What code or data has the address of.
    pointed_to: BTreeSet<(String, u64)>,
    /// The places that follow 16 bytes of `nop`, and those that follow a function's first push.
    padded: BTreeSet<(String, u64)>,
    after_pushes: Vec<(String, u64)>,
}

impl Object {
    fn of(host: &Host) -> Result<Self> {
        let (sh, objdump) = (Shell::new()?, host.spec.arch().tool("objdump"));
        let file = host.checkout.join("build/rust/rs_peermem.o");
        let mut object = Self::default();
        object.read(&run(cmd!(sh, "{objdump} -dr --no-show-raw-insn {file}"))?)?;
        ensure!(object.functions.len() > 20, "too few functions were found");

        let is_absolute = Regex::new("_(32S|64|ABS64|ADD_ABS_LO12_NC) ")?;
        let table = run(cmd!(sh, "{objdump} --reloc {file}"))?;
        let is_for_tools = |it: &&str| {
            ["[.debug", "[__patchable", "[.discard"]
                .iter()
                .any(|name| it.starts_with(name))
        };
        for section in table
            .split("RELOCATION RECORDS FOR ")
            .filter(|it| !is_for_tools(it))
        {
            let lines = section.lines().filter(|line| is_absolute.is_match(line));
            object.pointed_to.extend(lines.filter_map(target));
        }
        Ok(object)
    }

    fn read(&mut self, disassembly: &str) -> Result<()> {
        let (mut section, mut nops_from, mut has_pushed) = ("", None, false);
        for line in disassembly.lines() {
            if let Some(name) = line.strip_prefix("Disassembly of section ") {
                (section, nops_from) = (name.trim_end_matches(':'), None);
            } else if let Some((offset, name)) =
                line.strip_suffix(">:").and_then(|it| it.split_once(" <"))
            {
                // Those that begin so stand for the padding before a function.
                if !name.starts_with("__pfx_") && !name.contains("-0x") && !name.starts_with('.') {
                    let place = (section.into(), u64::from_str_radix(offset, 16)?);
                    self.functions.push(Function {
                        name: name.into(),
                        place,
                        code: String::new(),
                    });
                }
            } else if let Some((offset, text)) =
                line.split_once(':').filter(|_| !section.is_empty())
            {
                let place = (
                    section.to_owned(),
                    u64::from_str_radix(offset.trim(), 16).context(line.to_owned())?,
                );
                // A branch's target is an offset, which may look like a register, and then a name.
                let mut words: Vec<&str> = text.split_whitespace().collect();
                if let Some(name) = words.iter().position(|word| word.starts_with('<')) {
                    words.truncate(name - 1);
                }
                let text = words.join(" ");
                if nops_from.is_some_and(|from| place.1 >= from + 16) {
                    self.padded.insert(place.clone());
                }
                nops_from = text.contains("nop").then(|| nops_from.unwrap_or(place.1));
                // The linker may move the other sections.
                if std::mem::take(&mut has_pushed) && section == ".text" {
                    self.after_pushes.push(place);
                }
                if let Some(function) = self.functions.last_mut() {
                    has_pushed = text.starts_with("push %") && !function.code.contains("push");
                    function.code += &(text + "\n");
                }
            }
        }
        Ok(())
    }

    fn having(&self, pattern: &str) -> Result<Vec<&str>> {
        let pattern = Regex::new(pattern)?;
        let found = self
            .functions
            .iter()
            .filter(|function| pattern.is_match(&function.code));
        Ok(found.map(|function| &*function.name).collect())
    }

    fn called_indirectly(&self) -> Vec<&str> {
        let is_pointed_to = |function: &&Function| {
            self.pointed_to.contains(&function.place)
                || self.pointed_to.contains(&(function.name.clone(), 0))
        };
        self.functions
            .iter()
            .filter(is_pointed_to)
            .map(|function| &*function.name)
            .collect()
    }

    /// Whether all of the functions `names` match `pattern`, and whether any does.
    fn each(&self, names: Vec<&str>, pattern: &str) -> Result<(bool, bool)> {
        ensure!(names.len() > 5, "too few functions to check for {pattern}");
        let matching = self.having(pattern)?;
        let matches = |name: &&str| matching.contains(name);
        Ok((names.iter().all(matches), names.iter().any(matches)))
    }
}
