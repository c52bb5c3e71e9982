-- Takes or re-enters a read-write lock.
-- KEYS: the lock. ARGV: owner, "read" or "write", lease in ms. Reply: 1 if granted.
local mode = redis.call('hget', KEYS[1], 'mode')
if not mode then
  redis.call('hset', KEYS[1], 'mode', ARGV[2], ARGV[1], 1)
elseif mode == ARGV[2] and (mode == 'read' or redis.call('hexists', KEYS[1], ARGV[1]) == 1) then
  redis.call('hincrby', KEYS[1], ARGV[1], 1)
else
  return 0
end
redis.call('pexpire', KEYS[1], ARGV[3])
return 1
