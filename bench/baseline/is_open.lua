-- KEYS: a latch. Reply: 1 if it has reached zero.
return 1 - redis.call('exists', KEYS[1])
