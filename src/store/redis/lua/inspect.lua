#!lua flags=no-writes
-- A script of its own, run on each new connection. A step that lacked a permission would stop halfway.
--
-- KEYS  the store's keys, the meta hash first
-- ARGV  the commands that the store needs
--
-- Returns the stored format (0 if there is none), and then the commands that this user may not run.

local denied = {}
for _, command in ipairs(ARGV) do
  local allowed
  if command == 'time' then
    allowed = redis.acl_check_cmd(command)
  elseif command == 'wait' then
    allowed = redis.acl_check_cmd(command, '1', '1')
  elseif command == 'evalsha' then
    allowed = redis.acl_check_cmd(command, 'sha', '0')
  elseif command == 'xread' then
    allowed = redis.acl_check_cmd(command, 'STREAMS', KEYS[1], '0')
  else
    -- Newer servers check the number of arguments, and each command takes one of these numbers.
    for count = 1, 4 do
      local fits, answer = pcall(redis.acl_check_cmd, command, unpack(KEYS, 1, count))
      if fits then
        allowed = answer
        break
      end
    end
  end
  if not allowed then denied[#denied + 1] = command end
end
if #denied > 0 then return { 0, unpack(denied) } end
return { tonumber(redis.call('HGET', KEYS[1], 'format')) or 0 }
