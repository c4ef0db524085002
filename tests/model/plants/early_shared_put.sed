# The first holder to leave puts a shared table.
# Expect: a pin was put
# Test: holders_of_a_shared_pin
s/^impl PersistentPin {/\
impl Drop for PersistentPin {\
    fn drop(\&mut self) { if let Tables::One { table, .. } = \&self.0 { let _ = unsafe { core::ptr::read(table.raw()).put() }; } }\
}\
&/
