# The callback invalidates even after the unmap, while the put holds the core's lock.
# Expect: deadlock
# Test: any_moment_of_a_regions_life
s/pub(super) state: State,/& pub(super) kept: Option<Invalidator>,/
s/^ *state: State::InDriver,/& kept: None,/
s/State::Mapped(table, mapping, _) => {/State::Mapped(table, mapping, kept) => { self.kept = Some(kept);/
s/let previous = mem::replace/let kept = pin.kept.take(); &/
s/if let State::Mapped(_, _, invalidator) = previous/if let Some(kept) = kept { kept.invalidate(); } &/
