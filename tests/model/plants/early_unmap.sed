# The callback ends the IOMMU mapping before the NIC has stopped.
# Expect: an unmap under a live key
# Test: any_moment_of_a_regions_life
s/let invalidator = pin.invalidator.take();/& pin.mapping = None;/
