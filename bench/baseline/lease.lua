-- KEYS[1] the holds, by deadline; ARGV[1] the owner, ARGV[2] the limit, ARGV[3] the lease in ms.
local now = redis.call('time')[1] * 1000
redis.call('zremrangebyscore', KEYS[1], '-inf', now)
if redis.call('zcard', KEYS[1]) >= tonumber(ARGV[2]) then
  return 0
end
redis.call('zadd', KEYS[1], now + ARGV[3], ARGV[1])
redis.call('pexpire', KEYS[1], ARGV[3])
return 1
