# The callback does nothing unless the mapping is already recorded.
# Expect: a key became live after its memory was freed
# Test: any_moment_of_a_regions_life
s/^    pin.state = State::Revoked;/if pin.mapping.is_none() { return; } &/
