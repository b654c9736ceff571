-- What every other file uses. The files run as one script, in the order that script.ts lists.
--
-- KEYS     the eight keys below; docs/redis.md describes what they hold
-- ARGV[1]  a JSON request: { seen, history, historyBytes, wall?, full?, calls }
--
-- Records are stored as fragments of JSON, so replies and log entries are made by concatenation.

local META, LEASES, DEADLINES, LEASE_INDEX, ATTACHMENTS, VALUES, KEY_INDEX, LOG = unpack(KEYS)
local request = cjson.decode(ARGV[1])

local call, quote, null = redis.call, cjson.encode, cjson.null
local concat, format, match = table.concat, string.format, string.match
local floor, max, min, huge = math.floor, math.max, math.min, math.huge

-- `unpack` fails at 8,000 items, and a script that fails is not rolled back. Even, to keep ZADD's pairs whole.
local CHUNK = 1000

-- Lua and cjson both print only 14 digits, and revisions have 16.
local function digits(number)
  return format('%d', number)
end

local function array(items)
  return '[' .. concat(items, ',') .. ']'
end

-- Runs a command such as HDEL over any number of members.
local function callEach(command, key, members)
  for first = 1, #members, CHUNK do
    call(command, key, unpack(members, first, min(first + CHUNK - 1, #members)))
  end
end

local recordsRead = 0

-- Runs a command such as HMGET over any number of members, and returns one reply for each.
local function readEach(command, key, members)
  if #members == 0 then return {} end
  recordsRead = recordsRead + #members
  local replies = call(command, key, unpack(members, 1, min(CHUNK, #members)))
  for first = CHUNK + 1, #members, CHUNK do
    local chunk = call(command, key, unpack(members, first, min(first + CHUNK - 1, #members)))
    for i = 1, #chunk do replies[first + i - 1] = chunk[i] end
  end
  return replies
end

-- Ends the present call with an error that replies.ts names. Only use it before the call's own writes.
local function refuse(code, detail)
  error({ refused = code, detail = detail })
end

-- Raised, like a refusal, by a call that must be sent again.
local PUT_OFF = {}

local function needMemory()
  if request.full then refuse('store_full') end
end
