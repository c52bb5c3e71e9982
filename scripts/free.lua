-- The shortcut for taking locks that are free, which nearly all are. holds.lua
-- has the arguments and replies, and each lock's own file fills in the rule.

local rule = {}

-- One look shows that all the locks of a run are free, and that nobody is queued.
function shortcuts.take(first, last, at, own, shared)
  if own > 2 or own + shared > 6 or call('exists', unpack(KEYS, 2 * first - 3, 2 * last - 2)) > 0 then
    return false
  end
  if not rule.grant then
    define_ops()
  end
  local grant, reply, by, taken, all = rule.grant, granted(), stamp(PROCESS), {}, true
  local KEYS, ARGV, lines = KEYS, ARGV, lines -- locals are faster
  local want, lease = ARGV[at - 3], ARGV[at - 2]
  local owner, stem = ARGV[at - 5], ARGV[at - 4] -- if they are shared
  for i = first, last do
    local lock = KEYS[2 * i - 3]
    if taken[lock] then
      all = false
    else
      grant(lock, own > 0 and ARGV[at + 1] or owner, want, own > 1 and ARGV[at + 2] or stem, lease, by)
      taken[lock], lines[i] = true, reply
    end
    at = at + own
  end
  return all
end
