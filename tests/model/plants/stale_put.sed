# A new pin does not wait for a put that is on its way.
# Expect: a put ended another pin
# Test: a_late_put
s/let _put_lock = PutLock::for_get(pages.len());/let _put_lock = token.is_none().then(|| PutLock::for_get(0));/
