-- What every lock does, given the rule that its own file fills in.
--
-- Keys: the lock, its queue. Among the arguments:
--   owner  "client:token"
--   stem   the start of the lock's per-hold keys, if it has any
--   want   'x' for a plain lock, 'r' or 'w' for a side of a read-write lock
--
-- take(owner, stem, want, lease, waited, stay[, writer])
--     a grant (fence.lua) or a refusal (queue.lua); with a writer, a downgrade
-- renew(owner, stem, want, lease)
--     '+', or '?' if the hold is gone
-- count(owner, stem, want, delta, lease)
--     the same; re-entry, or its end
-- release(owner, channel, stem, want[, last fence used])
--     the same; also leaves the queue
-- force(channel, stem, want)
--     '1' if it was held, or '0'
-- info(stem)
--     JSON: waiters, holders, then five strings for each holder

local GONE = '?'
local PAUSE_MS, DRAIN_MS, BETWEEN_PAUSES_MS = 60, 300, 400

local function admits(mode, want)
  return not mode or (mode == 'read' and want == 'r')
end

local function pause_left(queue)
  local ends = marker(queue, 'pause')
  return ends and math.max(0, ends - math.floor(now / 1000)) or 0
end

-- Java knows nothing of the queue. While one of its clients waits, Go clients
-- now and then keep away from the lock for long enough that it can get in.
local function stand_back(queue, ms)
  local now_ms, ends = math.floor(now / 1000), marker(queue, 'pause')
  local drained = ends and ends > now_ms and ms == PAUSE_MS
  if not ends or drained or now_ms > ends + BETWEEN_PAUSES_MS then
    set_marker(queue, 'pause', now_ms + ms)
  end
end

-- Follows a release that a listener heard.
function rule.heard(queue)
  stand_back(queue, PAUSE_MS)
end

-- Grants the lock to the waiters that came before a given time, for as long as
-- it admits them. Each grant lasts until its entry's deadline, so a dead
-- waiter's lapses soon. Returns the mode and the next waiter's arrival.
local function hand_over(lock, queue, stem, mode, before)
  for _ = 1, 64 do
    local entry, arrival, deadline = first_waiter(queue)
    if not entry or arrival >= before then
      return mode, arrival
    end
    local owner, want, process = parse_entry(entry)
    if not admits(mode, want) then
      return mode, arrival
    end
    leave(queue, entry)
    rule.grant(lock, owner, want, stem, text(math.ceil((deadline - now) / 1000)), stamp(process), mode)
    tell(owner, 'grant ' .. text(deadline) .. ' ' .. now_text .. ' ' .. granted())
    if want ~= 'r' then
      return 'write', NEVER
    end
    mode = 'read'
  end
  wake_first(queue) -- its attempt carries on from here
  return mode, 0
end

-- Moves the queue on after a change to the lock.
local function advance(lock, queue, stem)
  local mode, foreign = rule.survey(lock, stem)
  if pause_left(queue) > 0 then
    wake_first(queue) -- to learn when the pause ends
    return
  end
  hand_over(lock, queue, stem, mode, NEVER)
  if foreign then
    wake_first(queue) -- to listen for the foreign holder's release
  end
end

local function free(lock, queue, stem, channel, message)
  if message and announce(channel, message) > 0 then
    rule.heard(queue)
  end
  if call('exists', queue) == 1 then
    advance(lock, queue, stem)
  end
end

local function take_in_turn(lock, queue, owner, want, stem, lease, waited, stay)
  local entry = entry_of(owner, want)
  local mode, foreign = rule.survey(lock, stem)
  if not (mode and rule.holds(lock, owner, want)) then
    local arrival, pause, first = arrival_of(queue, entry, waited), pause_left(queue), 0
    if pause == 0 then
      mode, first = hand_over(lock, queue, stem, mode, arrival)
    end
    if first < arrival or not admits(mode, want) then
      join(queue, entry, arrival, stay)
      if admits(mode, want) and first == 0 then
        return refusal(pause + 1, 0, 'p')
      end
      local left = pause > 0 and pause or call('pttl', lock)
      return refusal(left + 1, 0, foreign and 'l' or '')
    end
    leave(queue, entry)
  end

  rule.grant(lock, owner, want, stem, lease, stamp(PROCESS), mode)
  if want == 'r' and mode ~= 'write' and pause_left(queue) == 0 then
    hand_over(lock, queue, stem, 'read', NEVER)
  end
  if tonumber(lease) < 1500 then
    wake_first(queue) -- the lease may end before it would ask again
  end
  return granted()
end

-- The last read that met no queue. One that follows it at once need not look again.
local read_at, read_lock, read_lease = -1, nil, nil

function ops.take(lock, queue, owner, stem, want, lease, waited, stay, writer)
  if writer then
    if not rule.holds(lock, writer, 'w') then
      return GONE
    end
    rule.grant(lock, owner, want, stem, lease, stamp(PROCESS), 'write')
    return granted()
  end

  local mode, again = nil, position == read_at + 1 and lock == read_lock and want == 'r'
  if again then
    mode = 'read'
  elseif call('exists', lock, queue) > 0 then
    if want ~= 'r' or call('exists', queue) == 1 or rule.survey(lock, stem) ~= 'read' then
      return take_in_turn(lock, queue, owner, want, stem, lease, waited, stay)
    end
    mode = 'read'
  end
  rule.grant(lock, owner, want, stem, lease, stamp(PROCESS), mode, again and lease == read_lease)
  if want == 'r' then
    read_at, read_lock, read_lease = position, lock, lease
  end
  return granted()
end

function ops.renew(lock, _, owner, stem, want, lease)
  return rule.extend(lock, owner, want, stem, lease) and '+' or GONE
end

function ops.count(lock, _, owner, stem, want, delta, lease)
  if not rule.extend(lock, owner, want, stem, lease) then
    return GONE
  end
  rule.count(lock, owner, want, stem, delta)
  return '+'
end

function ops.release(lock, queue, owner, channel, stem, want, used)
  if used then
    raise_fence_above(used)
  end
  local held, message = rule.drop(lock, queue, owner, want, stem, channel)
  if held then
    free(lock, queue, stem, channel, message)
    return '+'
  end
  if leave(queue, entry_of(owner, want)) then
    advance(lock, queue, stem)
  end
  return GONE
end

function ops.force(lock, queue, channel, stem, want)
  local mode = rule.survey(lock, stem)
  if not mode or (mode == 'read') ~= (want == 'r') then
    return '0'
  end
  for _, holder in ipairs(rule.holders(lock, stem, NEVER)) do
    if holder.stamp then
      tell(holder.owner, 'lost ' .. holder.want)
      rule.forget(holder.owner, holder.want, stem, holder.count)
    end
  end
  call('del', lock)
  raise_fence_above(next_fence()) -- the forced grant may be in this batch
  free(lock, queue, stem, channel, want == 'w' and '1' or '0')
  return '1'
end

function ops.info(lock, queue, stem)
  local report = { text(live_waiters(queue)), '0' }
  if rule.survey(lock, stem) then
    local holders, total = rule.holders(lock, stem, 500)
    report[2] = text(total)
    for _, holder in ipairs(holders) do
      for _, field in ipairs({ holder.owner, holder.want, holder.count, text(holder.left), holder.stamp or '' }) do
        report[#report + 1] = field
      end
    end
  end
  return cjson.encode(report)
end
