-- Counts a latch down, and deletes it at zero.
-- KEYS: the latch. Reply: 1.
if redis.call('decr', KEYS[1]) <= 0 then
  redis.call('del', KEYS[1])
end
return 1
