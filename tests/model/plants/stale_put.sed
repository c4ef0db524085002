# A new pin does not wait for a put that is on its way.
# Expect: a put ended another pin
# Test: a_late_put
s/let put_lock = callbacks.put_lock.lock();/let put_lock = Some(());/
