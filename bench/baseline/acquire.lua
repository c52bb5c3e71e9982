-- Takes a permit.
-- KEYS: the semaphore. Reply: 1 if there was one.
if tonumber(redis.call('get', KEYS[1]) or 0) < 1 then
  return 0
end
redis.call('decr', KEYS[1])
return 1
