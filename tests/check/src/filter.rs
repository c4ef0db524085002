// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What `ONLY` selects.

/// Parts of names. With none, every check is selected.
pub struct Filter(Vec<String>);

impl Filter {
    /// `only` has commas between its parts.
    pub fn new(only: &str) -> Self {
        let parts = only.split(',').map(|part| part.trim().to_lowercase());
        Self(parts.filter(|part| !part.is_empty()).collect())
    }

    pub fn selects(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|part| name.contains(part))
    }

    /// Whether a check named `directory`, a slash and anything without a slash could be selected.
    /// If not, nothing has to be built to learn those names.
    pub fn may_select_in(&self, directory: &str) -> bool {
        let directory = format!("{directory}/");
        let fits = |part: &String| match part.rfind('/') {
            Some(slash) => directory.ends_with(&part[..=slash]) || directory.contains(part),
            None => true,
        };
        self.0.is_empty() || self.0.iter().any(fits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "7.3-open/iommu/rmmod_is_refused";

    #[test]
    fn any_part_of_a_name_selects_it_and_its_directory() {
        for start in 0..NAME.len() {
            for end in start..=NAME.len() {
                let filter = Filter::new(&NAME[start..end]);
                assert!(filter.selects(NAME) && filter.may_select_in("7.3-open/iommu"));
            }
        }
    }

    #[test]
    fn spaces_letter_case_and_a_trailing_comma_do_not_matter() {
        let filter = Filter::new("lint/, RMMOD,");
        assert!(filter.selects(NAME) && filter.selects("lint/clippy"));
        assert!(!filter.selects("cli/doctor"));
    }

    #[test]
    fn a_part_with_a_slash_rules_other_directories_out() {
        assert!(!Filter::new("iommu/rmmod").may_select_in("cli"));
        assert!(!Filter::new("7.3-open/rmmod").may_select_in("7.3-open/iommu"));
    }
}
