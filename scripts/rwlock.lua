-- The rule of the read-write lock. holds.lua has its keys, arguments and replies.
--
-- The lock is a hash: 'mode' → 'read' or 'write', owner → read count, and
-- owner..':write' → write count. It can take no other field, so a Go holder's
-- stamp has a key of its own, which lives as long as that holder's lease. A
-- reader also has a key for each hold, by which Java knows that it is alive.

local HOLD_KEYS = 16 -- deeper re-entry adds none: Java needs only one
local SAMPLE = 16

local swept = {} -- lock → whether it has a foreign holder, once this batch has looked
local probed = {}

local function field_of(owner, want)
  return want == 'w' and owner .. ':write' or owner
end

local function stamp_key(stem, field)
  return 'redlatch:holder:' .. stem .. ':' .. field
end

local function hold_key(stem, owner, i)
  return stem .. ':' .. owner .. ':rwlock_timeout:' .. i
end

local function is_writer(field)
  return string.sub(field, -6) == ':write'
end

-- Returns the ms left to a holder, negative if it is dead, and whether it is foreign.
local function time_left(lock, stem, field, count)
  local left = call('pttl', stamp_key(stem, field))
  if left >= 0 then
    return left, false
  elseif is_writer(field) then
    return call('pttl', lock), true
  end
  for i = 1, math.min(tonumber(count), 256) do
    left = math.max(left, call('pttl', hold_key(stem, field, i)))
  end
  return left, true
end

-- Returns some holders as field → count, and whether that is all of them.
local function sample(lock, size)
  local whole = call('hlen', lock) <= size
  local fields = whole and call('hgetall', lock) or call('hrandfield', lock, size, 'withvalues')
  local counts = {}
  for i = 1, #fields, 2 do
    if fields[i] ~= 'mode' then
      if not is_owner(fields[i], fields[i + 1]) then
        error(WRONG_KIND, 0)
      end
      counts[fields[i]] = fields[i + 1]
    end
  end
  return counts, whole
end

-- Drops dead readers, and lets the hash end with the last live one. It looks at
-- a sample, so its cost does not grow with the number of readers.
local function sweep(lock, stem, mode)
  local foreign, dropped, whole, longest, counts = false
  repeat
    counts, whole = sample(lock, SAMPLE)
    dropped, longest = false, -1
    for field, count in pairs(counts) do
      local left, unstamped = time_left(lock, stem, field, count)
      if left < 0 then
        call('hdel', lock, field)
        dropped, purge_budget = true, math.max(purge_budget - 1, 0)
      else
        longest, foreign = math.max(longest, left), foreign or unstamped
      end
    end
  until whole or not dropped or purge_budget == 0

  if whole and longest < 0 then
    call('del', lock)
    return nil
  elseif whole and (mode == 'read' or not foreign) then
    call('pexpire', lock, text(longest + 1))
  end
  swept[lock] = foreign
  return mode, foreign
end

-- Returns the mode if the lock is held, and whether a holder is foreign.
function rule.survey(lock, stem)
  local mode = call('hget', lock, 'mode')
  if mode and swept[lock] ~= nil then
    return mode, swept[lock]
  end
  local left = call('pttl', lock)
  if left == -2 then
    return nil
  elseif left == -1 or (mode ~= 'read' and mode ~= 'write') then
    error(WRONG_KIND, 0)
  end
  return sweep(lock, stem, mode)
end

function rule.holders(lock, stem, limit)
  local holders = {}
  for field, count in pairs((sample(lock, limit))) do
    local writer = is_writer(field)
    holders[#holders + 1] = {
      owner = writer and string.sub(field, 1, -7) or field,
      want = writer and 'w' or 'r',
      count = count,
      left = (time_left(lock, stem, field, count)),
      stamp = call('get', stamp_key(stem, field)),
    }
  end
  return holders, call('hlen', lock) - 1
end

function rule.holds(lock, owner, want)
  return call('hexists', lock, field_of(owner, want)) == 1
end

function rule.grant(lock, owner, want, stem, lease, by, mode, outlived)
  local field = field_of(owner, want)
  call('hset', lock, 'mode', mode or (want == 'w' and 'write' or 'read'), field, '1')
  if want == 'w' or not mode then
    call('pexpire', lock, lease)
  elseif not outlived then
    extend(lock, lease)
  end
  call('set', stamp_key(stem, field), by, 'px', lease)
  if want == 'r' then
    call('set', hold_key(stem, owner, '1'), '1', 'px', lease)
  end
end

function rule.extend(lock, owner, want, stem, lease)
  local field = field_of(owner, want)
  local count = call('hget', lock, field)
  local left = count and call('pttl', stamp_key(stem, field)) or -1
  if left < 0 then
    return false
  end
  if left < tonumber(lease) then
    call('pexpire', stamp_key(stem, field), lease)
    for i = 1, want == 'r' and math.min(math.max(tonumber(count), 1), HOLD_KEYS) or 0 do
      call('set', hold_key(stem, owner, i), '1', 'px', lease)
    end
  end
  extend(lock, lease)
  return true
end

function rule.count(lock, owner, want, stem, delta)
  local count = add_to_count(lock, field_of(owner, want), delta)
  local changed = delta == '1' and count or count + 1
  if want ~= 'r' or changed < 2 or changed > HOLD_KEYS then
    return
  elseif delta == '1' then
    call('set', hold_key(stem, owner, changed), '1', 'px', text(call('pttl', stamp_key(stem, owner)) + 1))
  else
    call('del', hold_key(stem, owner, changed))
  end
end

-- Deletes a holder's own keys, and returns whether it still had any.
function rule.forget(owner, want, stem, count)
  if want == 'w' then
    return call('del', stamp_key(stem, owner .. ':write')) > 0
  end
  for i = 2, math.min(tonumber(count), HOLD_KEYS) do
    call('del', hold_key(stem, owner, i))
  end
  return call('del', stamp_key(stem, owner), hold_key(stem, owner, '1')) > 0
end

-- Overlapping readers never free the lock, so a waiting Java writer is looked for.
local function let_java_write(lock, queue, channel)
  if not probed[lock] then
    probed[lock] = true
    if listeners('pubsub', 'numsub', channel) > 0 or (CLUSTER and listeners('pubsub', 'shardnumsub', channel) > 0) then
      stand_back(queue, DRAIN_MS)
    end
  end
end

-- Beside a Go reader the writer is Go's too, so if it has no stamp its lease is over.
local function drop_lapsed_writer(lock, stem)
  for field in pairs((sample(lock, SAMPLE))) do
    if is_writer(field) and call('exists', stamp_key(stem, field)) == 0 then
      call('hdel', lock, field)
      call('hset', lock, 'mode', 'read')
    end
  end
end

-- Returns whether the owner held the lock, and what to announce.
function rule.drop(lock, queue, owner, want, stem, channel)
  local field = field_of(owner, want)
  local count, mode = unpack(call('hmget', lock, field, 'mode'))
  rule.forget(owner, want, stem, count or 1)
  if not count then
    return false
  end

  call('hdel', lock, field)
  local message = want == 'w' and '1' or '0'
  if call('hlen', lock) == 1 then
    call('del', lock)
    return true, message
  elseif want == 'w' then
    call('hset', lock, 'mode', 'read')
    sweep(lock, stem, 'read')
    return true, message
  end

  if mode == 'write' then
    drop_lapsed_writer(lock, stem)
  end
  local foreign = swept[lock]
  if foreign == nil or mode ~= 'read' then
    swept[lock] = nil
    mode, foreign = rule.survey(lock, stem)
  end
  if mode == 'read' and not foreign then
    let_java_write(lock, queue, channel)
  end
  return true, not mode and message
end
