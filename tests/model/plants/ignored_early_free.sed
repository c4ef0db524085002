# The callback does nothing unless the mapping is already recorded.
# Expect: after it was freed
# Test: any_moment_of_a_regions_life
s/^    pin.state = State::Revoked;/if pin.mapping.is_none() { return; } &/
