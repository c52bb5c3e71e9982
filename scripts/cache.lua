-- The cache. An entry is a string: a line "kind generation fresh-until", where kind
-- is 'v' for a value or 'a' for an absence, and then the value's bytes. It counts
-- only while its generation is the cache's. Reading one takes no script.
--
-- Keys: the entry, its claim. The claim is a hash: the owner that is loading the
-- entry, under which generation, and whether anyone waits. Only that owner may
-- fill the entry, so deleting the claim voids a load in flight.
--
-- claim(owner, generation, rejected, lease)
--     '+'; 'stored' if the entry is fresh, and its first line is not rejected; or
--     "loading owner"
-- renew(owner, lease)                                      '+'
-- finish(owner, channel[, kind, ms fresh, ms kept, bytes])  '+'; gives the claim up;
--     the kind 'none' deletes the entry
-- watch(owner)                '+' once that owner's claim is over, or a refusal (queue.lua)
-- drop(channel, tiers, message)  '+'; deletes both keys, and tells the local tiers
--
-- With the cache's generation as both keys:
--
-- generation(new, ms)      the generation, which lives at least so long; new if it had none
-- tell(channel, message)   '+'

local function claimant(claim)
  local fields = call('hmget', claim, 'owner', 'generation', 'watched')
  return fields[1], fields[2], fields[3]
end

local function end_claim(claim, channel, watched)
  call('del', claim)
  if watched then
    announce(channel, '0')
  end
end

function ops.claim(entry, claim, owner, generation, rejected, lease)
  local start = try('getrange', entry, '0', '63') -- whatever else is there gets replaced
  local line, of, fresh_until = string.match(type(start) == 'string' and start or '', '^([va] (%w+) (%d+))\n')
  if of == generation and line ~= rejected and tonumber(fresh_until) > now then
    return 'stored'
  end
  local other, under = claimant(claim)
  if other and other ~= owner and under == generation then
    return 'loading ' .. other
  end
  call('hset', claim, 'owner', owner, 'generation', generation)
  call('pexpire', claim, lease)
  return '+'
end

-- A claim that was voided is no loss to its owner, whose callers still want the value.
function ops.renew(_, claim, owner, lease)
  if claimant(claim) == owner then
    extend(claim, lease)
  end
  return '+'
end

function ops.finish(entry, claim, owner, channel, kind, fresh, kept, bytes)
  local current, generation, watched = claimant(claim)
  if current == owner then
    end_claim(claim, channel, watched)
    if kind == 'none' then
      call('unlink', entry)
    elseif kind then
      call('set', entry, kind .. ' ' .. generation .. ' ' .. text(now + fresh * 1000) .. '\n' .. bytes, 'px', kept)
    end
  end
  return '+'
end

function ops.watch(_, claim, owner)
  if claimant(claim) ~= owner then
    return '+'
  end
  call('hset', claim, 'watched', '1')
  return '- ' .. text(call('pttl', claim) + 1) .. ' 0 l'
end

function ops.drop(entry, claim, channel, tiers, message)
  call('unlink', entry)
  if claim ~= entry then
    end_claim(claim, channel, (select(3, claimant(claim))))
  end
  listeners('publish', tiers, message)
  if denied and listeners('pubsub', 'numsub', tiers) > 0 then
    error('the local tiers were not told: the ACL refuses ' .. denied, 0)
  end
  return '+'
end

function ops.generation(key, _, new, ms)
  call('set', key, new, 'px', ms, 'nx')
  extend(key, ms)
  return call('get', key)
end

function ops.tell(_, _, channel, message)
  listeners('publish', channel, message)
  return '+'
end
