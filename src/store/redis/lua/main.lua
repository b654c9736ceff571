-- One step: the epoch check, the clock, a batch of the sweep, and then each call in order.
--
-- request.calls  a list of [method, ...arguments]
--
-- Returns a JSON list with an answer for each call: [revision, epoch, result]; for a refusal,
-- [revision, epoch, detail, code]; or null for a call that was put off, and must be sent again.

-- Redis serves nobody else while a script runs, so costly calls do not share a step. Renewals always run.
local STEP_BYTES = 1024 * 1024
-- Reading a record takes about as long as handling this many bytes.
local RECORD_BYTES = 128

if not loadMeta() then return redis.error_reply('NEWERFORMAT the stored format is newer than this gateway') end
sweep(SWEEP_BATCH, MAX_RESCORES)

local function answer(method, first, second, third)
  if method ~= 'grant' then indexLeases() end
  -- Even a call that fails unexpectedly must not keep the others' revisions from being saved.
  local ok, result = pcall(calls[method], first, second, third)
  if result == PUT_OFF then return 'null' end
  if not ok then
    local refusal = type(result) == 'table' and result.refused and result
      or { refused = 'failed', detail = tostring(result) }
    result = quote(refusal.detail or '') .. ',"' .. refusal.refused .. '"'
  end
  return '[' .. headText .. ',' .. epochText .. ',' .. result .. ']'
end

local answers, answeredBytes, firstOffset = {}, 0, meta.logOffset
recordsRead = 0
for i, asked in ipairs(request.calls) do
  local spent = answeredBytes + (meta.logOffset - firstOffset) + recordsRead * RECORD_BYTES
  answers[i] = (spent < STEP_BYTES or asked[1] == 'renew') and answer(unpack(asked)) or 'null'
  answeredBytes = answeredBytes + #answers[i]
end

indexLeases()
trimLog()
saveMeta()
return array(answers)
