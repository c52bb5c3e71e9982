-- Leaves a read-write lock once.
-- KEYS: the lock. ARGV: owner. Reply: 1 if the owner held it.
local count = redis.call('hget', KEYS[1], ARGV[1])
if not count then
  return 0
elseif count ~= '1' then
  redis.call('hincrby', KEYS[1], ARGV[1], -1)
elseif redis.call('hlen', KEYS[1]) > 2 then
  redis.call('hdel', KEYS[1], ARGV[1])
else
  redis.call('del', KEYS[1])
end
return 1
