-- The start of every script. One call carries a batch of operations.
--
-- KEYS[1]  the record: the last reply that was sent under this key
-- KEYS[2]  the fence counter
-- KEYS[3…] two for each operation: its primitive's key, then its side key
-- ARGV[1]  the call's sequence number
-- ARGV[2]  its deadline, in the server's microseconds
-- ARGV[3]  how long its record is kept, in ms
-- ARGV[4]  flags: 'c' on a Cluster, 'f' to run even on a full server
-- ARGV[5]  the calling process, as "pid host"
-- ARGV[6]  three bytes for each run of like operations: how many they are, how
--          many arguments each has of its own, and how many more they share
-- ARGV[7…] for each run its verb, the shared arguments, then each one's own
--
-- dispatch.lua, the end of every script, describes the reply.

local ops = {} -- verb → function(key, side key, arguments…), which returns the reply
-- verb → function(lines, first, last, at, own, args), a shortcut for a run. It
-- fills in those of lines[first] to lines[last] that it can, and ops does the rest.
-- The own arguments follow ARGV[at], and args has the shared ones in their places.
local bulk = {}
local PROCESS = ARGV[5]
local CLUSTER = string.find(ARGV[4], 'c', 1, true)
local WRONG_KIND = 'WRONGKIND'

local now, now_text -- the server's microseconds, read once for the batch
local position = 0 -- of the running operation in the batch
local last_fence -- the counter's text, if it has any
local fence -- what the counter becomes, if the batch changes it

local try, type = redis.pcall, type

-- Redis does not say which command an ACL refused, so call does.
local function call(command, ...)
  local reply = try(command, ...)
  if type(reply) == 'table' and reply.err then
    if string.find(reply.err, 'WRONGTYPE', 1, true) then
      error(WRONG_KIND, 0)
    end
    error(reply.err .. ' (in ' .. string.upper(command) .. ')', 0)
  end
  return reply
end

-- Lua's own conversion keeps only 14 digits.
local function text(number)
  return string.format('%.0f', number)
end

local function count_of(reply)
  return type(reply) == 'number' and reply or 0
end

-- Publishes on one of Redisson's channels and returns how many heard it. Java
-- on a Cluster listens in either of two ways. A refusal is not an error: the
-- write has been made, and Go waiters look again by themselves.
local function announce(channel, message)
  local heard = count_of(try('publish', channel, message))
  if CLUSTER then
    heard = heard + count_of(try('spublish', channel, message))
  end
  return heard
end

-- Gives a key at least ms more to live.
local function extend(key, ms)
  if ms ~= '0' and call('pttl', key) < tonumber(ms) then
    call('pexpire', key, ms)
  end
end
