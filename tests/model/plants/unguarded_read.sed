# A callback pin's table is read without keeping the callback out.
# Expect: a table was read after it was freed
# Test: any_moment_of_a_regions_life
/fn physical_addresses(&self)/,/^    }/s/unsafe { copy_physical_addresses(table,/let table = \&unsafe { core::ptr::read(table) }; drop(pin); &/
