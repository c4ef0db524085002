# An unmap does not keep the callback out.
# Expect: a mapping was unmapped after it was freed
# Test: any_moment_of_a_regions_life
s/Pinned::Callback(pin) => pin.lock().unmap(),/Pinned::Callback(pin) => pin.unmap_unlocked(),/
s/^    fn try_put(/\
pub(crate) fn unmap_unlocked(\&mut self) {\
    let mut pin = self.lock().0;\
    if !matches!(pin.state, State::Mapped(..)) { return; }\
    let state = core::mem::replace(\&mut pin.state, State::InDriver);\
    drop(pin);\
    let State::Mapped(mut table, mapping, _) = state else { return };\
    let _ = unsafe { table.unmap(\&mapping) };\
    if let Ok(mut pin) = self.lock_unrevoked() { pin.state = State::Pinned(table); }\
}\
&/
