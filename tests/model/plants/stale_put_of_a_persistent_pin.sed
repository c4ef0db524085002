# A new persistent pin does not wait for a put that is on its way.
# Expect: a put ended another pin
# Test: a_late_put
/let _put_lock = self.put_lock.lock();/d
