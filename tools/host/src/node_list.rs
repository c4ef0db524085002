// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lists of node names, as Slurm and pdsh write them.

use crate::group;
use itertools::Itertools;

/// Slurm's own limit for one range.
const MAX_NODES: usize = 65_536;

/// The names in `list`, in Slurm's order. A number is padded to the width of its range's lower
/// bound.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut is_in_brackets = false;
    let patterns = list.split(|c: char| {
        is_in_brackets = c == '[' || is_in_brackets && c != ']';
        !is_in_brackets && (c == ',' || c.is_whitespace())
    });
    let mut names = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        names.extend(expand_pattern(pattern, MAX_NODES - names.len())?);
    }
    Ok(names)
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    let too_many = || format!("it has more than {MAX_NODES} nodes");
    let mut parts = pattern.split('[').peekable();
    let mut names = Vec::from_iter(parts.next().map(String::from));

    while let Some(part) = parts.next() {
        let (ranges, suffix) = part.split_once(']').ok_or("a [ is not closed")?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let bounds = low.parse::<u64>().ok().zip(high.parse::<u64>().ok());
            let (first, last) = bounds
                .filter(|(first, last)| first <= last)
                .ok_or_else(|| format!("{range} is not a range"))?;
            if last - first >= (room / names.len() - numbers.len()) as u64 {
                return Err(too_many());
            }
            numbers.extend((first..=last).map(|number| format!("{number:00$}", low.len())));
        }
        let count = names.len() * numbers.len();
        // The last range counts fastest. Of the others, the earlier one does.
        let pair = |index: usize| match parts.peek() {
            None => (index / numbers.len(), index % numbers.len()),
            Some(_) => (index % names.len(), index / names.len()),
        };
        names = (0..count)
            .map(pair)
            .map(|(name, number)| format!("{}{}{suffix}", names[name], numbers[number]))
            .collect();
    }
    (names.len() <= room).then_some(names).ok_or_else(too_many)
}

/// Such as `gpu[012-019,021],login1`.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let families = group(names.into_iter().map(|name| {
        let end = name.trim_end_matches(|c: char| !c.is_ascii_digit()).len();
        let prefix = name[..end].trim_end_matches(|c: char| c.is_ascii_digit());
        ((prefix, &name[end..]), &name[prefix.len()..end])
    }));
    let fold_family = |((prefix, suffix), mut numbers): ((&str, &str), Vec<&str>)| {
        numbers.sort_by_key(|number| (number.len(), *number));
        numbers.dedup();
        if let [number] = numbers[..] {
            return format!("{prefix}{number}{suffix}");
        }
        let ranges = numbers.chunk_by(|a, b| follows(a, b)).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run.concat(),
        });
        format!("{prefix}[{}]{suffix}", ranges.format(","))
    };
    families.into_iter().map(fold_family).join(",")
}

fn follows(number: &str, next: &str) -> bool {
    let width = number.len();
    number
        .parse::<u64>()
        .is_ok_and(|value| format!("{:0width$}", u128::from(value) + 1) == next)
}

#[cfg(test)]
mod tests {
    /// The cell `slurm_node_lists` checks the same against scontrol.
    #[test]
    fn a_list_expands_as_in_slurm() {
        for (list, count, first, last) in [
            ("dgx[064-127]", 64, "dgx064", "dgx127"),
            ("nid[000990-001010]", 21, "nid000990", "nid001010"),
            ("gpu_a[01-04]", 4, "gpu_a01", "gpu_a04"),
            ("login,n[8-11,015]", 6, "login", "n015"),
            ("r[1-2]n[09-10]", 4, "r1n09", "r2n10"),
            ("n[1-65536]", 65_536, "n1", "n65536"),
        ] {
            let names = super::expand(list).unwrap();
            assert_eq!(
                (names.len(), &*names[0], &*names[count - 1]),
                (count, first, last)
            );
        }
        assert_eq!(
            super::expand("r[1,3]c[1-2]n[1-2]").unwrap().join(" "),
            "r1c1n1 r1c1n2 r3c1n1 r3c1n2 r1c2n1 r1c2n2 r3c2n1 r3c2n2"
        );
        for list in [
            "n[1-2",
            "n[2-1]",
            "n[a]",
            "n[]",
            "n[0-18446744073709551615]",
            "r[1-300]n[1-300]",
            "n[1-65536],x",
        ] {
            assert!(super::expand(list).is_err(), "{list}");
        }
    }

    #[test]
    fn runs_of_names_become_ranges() {
        for (names, folded) in [
            ("gpu013 gpu012 gpu014 gpu021", "gpu[012-014,021]"),
            ("n9 n10 n11 n099 n100", "n[9-11,099-100]"),
            ("r1n1.ib r1n2.ib r2n1.ib login", "login,r1n[1-2].ib,r2n1.ib"),
        ] {
            assert_eq!(super::fold(names.split(' ')), folded);
        }
    }
}
