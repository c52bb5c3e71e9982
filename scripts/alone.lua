-- Remembers when a primary was first seen without its replicas, so that a new
-- client need not start the count again. It runs by itself, not in a batch.
--
-- KEYS[1]  a key that names this spell without replicas
-- Reply    the ms since the key was first asked about

local KEEP_MS = 86400000

redis.call('set', KEYS[1], '1', 'px', KEEP_MS, 'nx')
return KEEP_MS - redis.call('pttl', KEYS[1])
