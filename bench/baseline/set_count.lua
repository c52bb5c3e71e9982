-- Sets a semaphore's permits or a latch's count, unless it has one.
-- KEYS: the counter. ARGV: the number. Reply: 1 if set.
return redis.call('setnx', KEYS[1], ARGV[1])
