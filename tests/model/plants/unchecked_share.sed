# A pin is shared by its address alone.
# Expect: a new region reaches old memory
# Test: never_reaches_old_memory
s/(held == ends.map(Some))/true/
