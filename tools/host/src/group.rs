// SPDX-License-Identifier: GPL-2.0 OR MIT

use std::collections::BTreeMap;

/// The values of each key, in the order in which they came. Output is made from the result, so
/// unlike that of itertools' `into_group_map` its keys are sorted.
pub fn group<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups: BTreeMap<K, Vec<V>> = BTreeMap::new();
    for (key, value) in pairs {
        groups.entry(key).or_default().push(value);
    }
    groups
}
