# The callback invalidates even after the unmap, while the put holds the core's lock.
# Expect: deadlock
# Test: any_moment_of_a_regions_life
/^        self.invalidator = None;/d
