-- KEYS[1] the holds; ARGV[1] the owner.
return redis.call('zrem', KEYS[1], ARGV[1])
