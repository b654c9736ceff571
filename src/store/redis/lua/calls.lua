-- The store's methods. Each takes the arguments that store.ts sends, and returns JSON that replies.ts reads.

local calls = {}

function calls.step()
  local first = call('ZRANGE', DEADLINES, '0', '0', 'WITHSCORES')[2]
  local nextDue = first and digits(max(first - clock, 0)) or 'null'
  local sinceLossMs = meta.lossAt and digits(floor((clock - meta.lossAt) / 1000)) or 'null'
  return array({ digits(call('HLEN', LEASES)), nextDue, sinceLossMs })
end

function calls.transact(txn)
  if backlog then endOverdueIn(txn) end
  plan(txn, {})
  local changes = {}
  local result = apply.txn(txn, changes)
  if #changes > 0 then commit(changes) end
  return result
end

-- A transaction that is one grant and nothing else. A run of these is indexed at once, by main.lua.
function calls.grant(id, ttlMs, leaseMeta)
  if backlog or request.full then
    calls.transact({ ops = { { op = 'grant', id = id, ttlMs = ttlMs, meta = leaseMeta } } })
  else
    commit({ addLease(id, ttlMs, leaseMeta) or refuse('lease_exists', id) })
  end
  return 'null'
end

function calls.renew(ids)
  return array(renewLeases(ids))
end

function calls.changeLease(id, change)
  local lease = liveLease(id) or refuse('lease_not_found', id)
  local revision, quotedMeta = match(lease.record, '^%d+,(%d+),(.*)')
  if change.ifRevision and change.ifRevision ~= tonumber(revision) then refuse('revision_mismatch', id) end
  if change.meta then
    needMemory()
    quotedMeta = quote(change.meta)
  end
  if change.ttlMs then
    lease.deadline = max(lease.deadline, clock + change.ttlMs * 1000)
    call('ZADD', DEADLINES, digits(lease.deadline), id)
  end
  lease.record = digits(change.ttlMs or lease.ttlMs) .. ',' .. nextText .. ',' .. quotedMeta
  call('HSET', LEASES, id, lease.record)
  commit({ '["changed",' .. leaseJson(id, lease.record) .. ']' })
  return liveLeaseJson(lease)
end

function calls.revoke(id)
  endLeases({ liveLease(id) or refuse('lease_not_found', id) }, 'revoked', huge)
  return 'null'
end

function calls.getLease(id, withKeys)
  local lease = liveLease(id)
  if not lease then return '[null,[]]' end
  local keys = withKeys and keysOfLease(id) or {}
  for i = 1, #keys do keys[i] = quote(keys[i]) end
  return array({ liveLeaseJson(lease), array(keys) })
end

function calls.listLeases(query)
  local live, overdue, after = {}, {}, query.after
  repeat
    local wanted = min(query.limit + 1 - #live, CHUNK)
    local ids = call('ZRANGEBYLEX', LEASE_INDEX, '(' .. after, '(' .. query.before, 'LIMIT', '0', digits(wanted))
    local records, scores = readEach('HMGET', LEASES, ids), readEach('ZMSCORE', DEADLINES, ids)
    for i, id in ipairs(ids) do
      local lease = toLease(id, records[i], scores[i])
      if lease.deadline > clock then live[#live + 1] = liveLeaseJson(lease) else overdue[#overdue + 1] = lease end
    end
    after = ids[#ids]
  until #ids < wanted or #live > query.limit or #overdue > max(metBudget, 0)
  endMet(overdue)
  local more = #live > query.limit
  if more then live[#live] = nil end
  return array({ array(live), tostring(more) })
end

calls.changes = logPage

function calls.beginEpoch(past)
  beginEpoch(past)
  markLoss()
  return 'null'
end
