# A NIC gets a mapping although the memory was freed while it was being made.
# Expect: a key became live after its memory was freed
# Test: any_moment_of_a_regions_life
s/region.pin.hand_to_nic(mapping, invalidator, info)?;/let _ = region.pin.hand_to_nic(mapping, invalidator, info);/
