# A release does not wait for an invalidation that is under way.
# Expect: the core followed a null pointer
# Test: any_moment_of_a_regions_life
s/invalidator.invalidations.wait();//
