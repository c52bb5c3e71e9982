-- KEYS[1] the bitmap; ARGV[1] 'set' or 'get', then the item's positions.
for i = 2, #ARGV do
  if ARGV[1] == 'set' then
    redis.call('setbit', KEYS[1], ARGV[i], 1)
  elseif redis.call('getbit', KEYS[1], ARGV[i]) == 0 then
    return 0
  end
end
return 1
