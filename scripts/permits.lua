-- The order in which waiters get permits, for every kind of semaphore.
--
-- Waiters are served as they came, so a large request holds back smaller ones.
-- If no permit comes back for STALL_MS, the queue is open for OPEN_MS to anyone
-- who fits, and then the large request has its turn again.

local STALL_MS, OPEN_MS = 2000, 4000
local LOOK_AHEAD = 16

local function want_of(entry)
  return tonumber((select(2, parse_entry(entry))))
end

-- Returns whether the queue is open, and if not the ms until it may be.
local function is_open(queue, first_want, free)
  local now_ms, since = math.floor(now / 1000), marker(queue, 'stalled')
  local age = since and now_ms - since or NEVER
  if age >= STALL_MS and age < STALL_MS + OPEN_MS then
    return true, 0
  elseif free <= 0 or first_want <= free then
    if since then
      call('zrem', queue, 'stalled', 'level')
    end
    return false, 0
  end
  local level = math.min(free, ARRIVALS - 1)
  if age >= STALL_MS or level > (marker(queue, 'level') or 0) then
    set_marker(queue, 'stalled', now_ms)
    set_marker(queue, 'level', level)
    age = 0
  end
  return false, STALL_MS - age
end

-- Returns the permits that earlier waiters ask for.
local function wanted_before(queue, arrival)
  local ahead = call('zrangebyscore', queue, ARRIVALS, '(' .. text(arrival), 'limit', '0', LOOK_AHEAD)
  local wanted = #ahead == LOOK_AHEAD and NEVER or 0
  for _, entry in ipairs(ahead) do
    wanted = wanted + want_of(entry)
  end
  return wanted
end

local function withdraw(queue, entry)
  local was_first = first_waiter(queue) == entry
  if leave(queue, entry) and was_first then
    call('zrem', queue, 'stalled', 'level')
    wake_first(queue)
  end
end

-- Returns nil if the caller may take its permits now. Otherwise it queues the
-- caller and returns the refusal. Only the first waiter listens for releases,
-- and wakes the next when it goes, so a release costs the same however many wait.
local function refuse_permits(queue, owner, want, free, waited, stay)
  local n = tonumber(want)
  if n <= free and call('exists', queue) == 0 then
    return nil
  end

  local entry = entry_of(owner, want)
  local arrival = arrival_of(queue, entry, waited)
  local first, first_arrival = first_waiter(queue)
  local leads = first_arrival >= arrival
  local open, retry = false, first_arrival == 0 and 1 or 0
  if first then
    open, retry = is_open(queue, leads and n or want_of(first), free)
  end

  if n <= free and (leads or open or n + wanted_before(queue, arrival) <= free) then
    withdraw(queue, entry)
    return nil
  end
  join(queue, entry, arrival, stay)
  if open then
    return refusal(retry, free, 'lo')
  end
  return refusal(retry, 0, leads and 'l' or '')
end

function ops.withdraw(_, queue, owner, want)
  withdraw(queue, entry_of(owner, want))
  return '+'
end
