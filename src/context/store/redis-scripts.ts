// Each operation but the reading of items is one script over a scope's three keys: a hash of its state, its boxes of
// items in a sorted set by id, and its bar. Redis keeps the writes of a script that fails midway, so every check comes
// before the first write.

const PRELUDE = `
local state, items, bar = KEYS[1], KEYS[2], KEYS[3]

local function typeOf(key) return redis.call('TYPE', key).ok end
local function integer(number) return string.format('%d', number) end

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function itemsWellTyped()
  local itemsType = typeOf(items)
  return itemsType == 'zset' or itemsType == 'none'
end

-- The digest ('' if the context is absent, false if it is damaged), and the last swap's sequence and token.
local function current()
  local stateType = typeOf(state)
  if stateType ~= 'hash' then return stateType == 'none' and '', 0, '' end
  local fields = redis.call('HMGET', state, 'digest', 'sequence', 'token')
  return itemsWellTyped() and fields[1], tonumber(string.match(fields[2] or '', '^%d+$') or 0), fields[3] or ''
end

local function barred()
  local sequence, token = string.match(typeOf(bar) == 'string' and redis.call('GET', bar) or '', '^(%d+) (.*)$')
  return tonumber(sequence or 0), token or ''
end
`;

// A write's arguments are its state and lifetime, four of the operation's own, and then each box's id and record.
const WRITE = `${PRELUDE}
local revision, digest, header, outbox, lifetime = unpack(ARGV, 1, 5)

local function commit(sequence, token)
  local expiry = integer(now() + lifetime)
  redis.call('HSET', state, 'revision', revision, 'digest', digest, 'header', header, 'outbox', outbox,
    'sequence', integer(sequence), 'token', token)
  redis.call('PEXPIREAT', state, expiry)
  for at = 10, #ARGV, 2 do
    redis.call('ZREMRANGEBYSCORE', items, ARGV[at], ARGV[at])
    redis.call('ZADD', items, ARGV[at], ARGV[at + 1])
  end
  redis.call('PEXPIREAT', items, expiry)
  redis.call('PEXPIREAT', bar, expiry, 'GT')
  return 'COMMITTED'
end
`;

export const SCRIPTS = {
  /** Answers nothing, an empty list for a context of the wrong shape, or the state's four fields. */
  readContext: `${PRELUDE}
local remaining = redis.call('PTTL', state)
if remaining == -2 or remaining == 0 then return false end
if remaining == -1 or typeOf(state) ~= 'hash' or not itemsWellTyped() then return {} end
return redis.call('HMGET', state, 'revision', 'digest', 'header', 'outbox')`,

  appendContext: `${WRITE}
local expected, emptied = ARGV[6], ARGV[7]
local stored, sequence, token = current()
if stored == digest then return 'COMMITTED' end
if stored ~= expected then return 'REVISION_CONFLICT' end
if stored == '' then redis.call('UNLINK', items) end
for id in string.gmatch(emptied, '%d+') do redis.call('ZREMRANGEBYSCORE', items, id, id) end
return commit(sequence, token)`,

  swapContext: `${WRITE}
local expectedSequence, expected = string.match(ARGV[6], '^(%d+) (.*)$')
local sequence, token, leaseEnd = tonumber(ARGV[7]), ARGV[8], tonumber(ARGV[9])
local stored, lastSequence, lastToken = current()
local barredSequence, barredToken = barred()
if stored == digest and token == lastToken then return 'COMMITTED' end
if token == lastToken or token == barredToken then return 'TOKEN_REPLAY' end
if sequence <= math.max(lastSequence, barredSequence) then return 'SEQUENCE_STALE' end
if expected and tonumber(expectedSequence) ~= lastSequence then return 'SEQUENCE_STALE' end
if expected and expected ~= stored then return 'REVISION_CONFLICT' end
if not (now() < leaseEnd) then return 'LEASE_EXPIRED' end
redis.call('UNLINK', state, items)
return commit(sequence, token)`,

  settleSwap: `${PRELUDE}
local _, _, lastToken = current()
if lastToken == ARGV[2] then return 'COMMITTED' end
local sequence = math.max(ARGV[1], (barred()))
local lifetime = math.max(ARGV[3], redis.call('PTTL', state), redis.call('PTTL', bar))
redis.call('SET', bar, integer(sequence) .. ' ' .. ARGV[2], 'PX', integer(lifetime))
return 'BARRED'`,

  readClock: `${PRELUDE}
return now()`,

  removeContext: `
redis.call('UNLINK', unpack(KEYS))
return redis.call('EXISTS', unpack(KEYS))`,
};

export type ScriptName = keyof typeof SCRIPTS;
