-- Gives a permit back.
-- KEYS: the semaphore. Reply: 1.
redis.call('incr', KEYS[1])
return 1
