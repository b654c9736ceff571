-- Keys: their records, their index, and their attachments to leases.
--
-- A record is  createRevision,modRevision,version,valueBytes,"lease","value"  with "" for no lease.
-- A span is { key, end? }, as in the contract.

-- Returns the record's fields as text, and then where its quoted value starts.
local function fieldsOf(record)
  return match(record, '^(%d+),(%d+),(%d+),(%d+),"([^"]*)",()')
end

local function leaseOf(record)
  return match(record, '^[%d,]+"([^"]*)"')
end

local function entryJson(key, record)
  return '[' .. quote(key) .. ',' .. record .. ']'
end

local function deletionJson(entry, cause)
  return '["delete",' .. entry .. ',"' .. cause .. '"]'
end

-- No lease id holds a space, and "!" is the byte after it, so one lease's attachments are one range.
local function attachment(id, key)
  return id .. ' ' .. key
end

local function callOnAttachments(command, id)
  return call(command, ATTACHMENTS, '[' .. id .. ' ', '(' .. id .. '!')
end

local function keysOfLease(id)
  local keys = callOnAttachments('ZRANGEBYLEX', id)
  for i = 1, #keys do keys[i] = string.sub(keys[i], #id + 2) end
  return keys
end

local function countKeys(span)
  if not span['end'] then return call('HEXISTS', VALUES, span.key) end
  return call('ZLEXCOUNT', KEY_INDEX, '[' .. span.key, '(' .. span['end'])
end

local FIRST_SCAN_KEYS = 16
local SCAN_BYTES = 256 * 1024

-- Calls visit(key, record) in order, for at most `limit` keys, until it returns true. It must not write.
local function scan(span, reverse, limit, visit)
  if not span['end'] then
    local record = limit > 0 and call('HGET', VALUES, span.key)
    if record then visit(span.key, record) end
    return
  end
  local command, from, to = 'ZRANGEBYLEX', '[' .. span.key, '(' .. span['end']
  if reverse then command, from, to = 'ZREVRANGEBYLEX', to, from end
  local size = FIRST_SCAN_KEYS
  while limit > 0 do
    local keys = call(command, KEY_INDEX, from, to, 'LIMIT', '0', digits(min(size, limit)))
    local bytes = 0
    for i, record in ipairs(readEach('HMGET', VALUES, keys)) do
      if visit(keys[i], record) then return end
      bytes = bytes + #record
    end
    if #keys < size then return end
    from, limit = '(' .. keys[#keys], limit - #keys
    -- Read further ahead only while values are small: the visitor may stop at any key.
    if bytes < SCAN_BYTES then size = min(size * 2, CHUNK) end
  end
end

local function removeKeys(keys, attachments)
  callEach('HDEL', VALUES, keys)
  callEach('ZREM', KEY_INDEX, keys)
  callEach('ZREM', ATTACHMENTS, attachments)
end
