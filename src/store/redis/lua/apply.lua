-- The second half of a transaction: runs the operations that plan.lua chose. It cannot refuse.
--
-- Each function takes an operation in the contract's shape, adds to `changes`, and returns its result as JSON.

local apply = {}

function apply.txn(txn, changes)
  local results = {}
  for i, op in ipairs(txn.branch) do results[i] = apply[op.op](op, changes) end
  return (txn.succeeded and '["txn",true,[' or '["txn",false,[') .. concat(results, ',') .. ']]'
end

function apply.grant(op, changes)
  changes[#changes + 1] = addLease(op.id, op.ttlMs, op.meta)
  indexLeases()
  return '["grant"]'
end

function apply.renew(op)
  call('ZADD', DEADLINES, 'XX', 'GT', deadlineAfter(ttlOf(call('HGET', LEASES, op.id))), op.id)
  return '["renew"]'
end

function apply.put(op, changes)
  local key = op.key
  local previous = call('HGET', VALUES, key)
  local created, _, version, valueBytes, oldLease, valueAt = fieldsOf(previous or ABSENT)
  local lease = op.lease == null and '' or op.lease or oldLease
  local value = op.value and quote(op.value) or string.sub(previous or ABSENT, valueAt)
  local record = (previous and created or nextText) .. ',' .. nextText .. ',' .. digits(version + 1) .. ','
    .. (op.value and digits(#op.value) or valueBytes) .. ',"' .. lease .. '",' .. value

  call('HSET', VALUES, key, record)
  if not previous then call('ZADD', KEY_INDEX, '0', key) end
  if lease ~= oldLease then
    if oldLease ~= '' then call('ZREM', ATTACHMENTS, attachment(oldLease, key)) end
    if lease ~= '' then call('ZADD', ATTACHMENTS, '0', attachment(lease, key)) end
  end

  local entry = entryJson(key, record)
  local change = '["put",' .. entry .. (previous and ',' .. entryJson(key, previous) or '') .. ']'
  changes[#changes + 1] = change
  return (op.withPrevious or not previous) and change or '["put",' .. entry .. ']'
end

function apply.delete(op, changes)
  local keys, attachments, entries = {}, {}, {}
  scan(op, false, huge, function(key, record)
    local entry, lease = entryJson(key, record), leaseOf(record)
    keys[#keys + 1], changes[#changes + 1] = key, deletionJson(entry, 'deleted')
    if lease ~= '' then attachments[#attachments + 1] = attachment(lease, key) end
    if op.withPrevious then entries[#entries + 1] = entry end
  end)
  removeKeys(keys, attachments)
  return '["delete",' .. digits(#keys) .. ',' .. array(entries) .. ']'
end

function apply.range(op)
  local limit = min(tonumber(op.limit) or huge, MAX_RANGE_KEYS)
  local bytesLeft = min(tonumber(op.maxBytes) or huge, MAX_RANGE_BYTES)
  local entries, more = {}, false
  scan(op, op.reverse, limit + 1, function(key, record)
    more = #entries >= limit or (#entries > 0 and bytesLeft <= 0)
    if more then return true end
    local valueBytes, valueAt = match(record, '^%d+,%d+,%d+,(%d+),"[^"]*",()')
    if op.keysOnly then record, valueBytes = string.sub(record, 1, valueAt - 1) .. '""', 0 end
    entries[#entries + 1], bytesLeft = entryJson(key, record), bytesLeft - #key - valueBytes
  end)
  local count = op.count and ',' .. digits(countKeys(op)) or ''
  return '["range",' .. array(entries) .. ',' .. tostring(more) .. count .. ']'
end
