// A policy as people write it. Shapes have defaults; limits have none.
import { z } from 'zod';
import { SOURCE_KINDS } from '../../core/source-kinds.js';
import { resultRules, secret, tool } from './tools.js';
import { byName, count, name, names, period, setOf, size, sizeUpTo, tenant, text, wait } from './values.js';

const mediaType = z.string().regex(/^[a-z]+\/[a-z0-9.+-]+$/, 'must be a media type in lower case, like image/png');

const context = z.strictObject({
  tokenizer: z.enum(['o200k_base', 'cl100k_base', 'utf8_bytes']),
  lifetime: period.describe('How long a context is stored.'),
  refreshOnWrite: z.boolean().describe('Whether each write starts the lifetime again.'),
  pinFirstRequest: z.boolean().default(false).describe("Whether the task's first request is safe from eviction."),
  maxMessages: count.describe('Of what the model sees.'),
  maxTokens: count.describe('Of what the model sees, instructions included.'),
  maxItems: count.describe('Held items included.'),
  maxBytes: sizeUpTo(24),
  maxItemBytes: size,
  evictToPercent: count.max(100, 'must be at most 100').describe('An overflow evicts down to this share of the limit.'),
  attachments: z
    .strictObject({ mediaTypes: setOf(mediaType), tokensEach: count })
    .optional()
    .describe('Images and files. Without this, none are accepted.'),
});

const limits = z.strictObject({
  taskLifetime: period,
  ticketLifetime: period,
  tokenLifetime: period.describe('Of a transition token.'),
  leaseLifetime: period.describe('How long a transition may take.'),
  callDrain: wait.describe('How long a transition waits for calls in flight.'),
  maxGrants: count.describe('Live grants of one task.'),
  maxHandles: count.describe('Live handles of one task.'),
  handleAllocationAttempts: count,
  maxArgumentBytes: sizeUpTo(8),
});

const label = z.strictObject({
  description: text.optional(),
  demoteFrom: names.describe('Whose values may become grants: user_request, privileged_intermediate, or tools.'),
});

const detector = z.strictObject({
  pattern: z.string().max(4096, 'must be at most 4096 characters').describe('RE2 syntax.'),
  label: name,
  action: z.enum(['label', 'seal']).default('label').describe('seal takes the match out before anything is stored.'),
});

const grant = z.strictObject({
  secret: name,
  tool: name.optional().describe('The audience. Default: the tool of the operations.'),
  operations: setOf(name).min(1, 'must name an operation'),
  uses: count.describe('Per grant, until the next transition.'),
  usesPerTask: count.describe('Over the whole task. Nothing refills it.'),
  lifetime: period,
});

const phase = z.strictObject({
  instructions: text,
  sourceKinds: setOf(z.enum(SOURCE_KINDS)).min(1, 'must name a source kind').describe('What may exist in this phase.'),
  grants: names,
  localTools: names,
  handleLifetime: period,
});

const edge = z.strictObject({
  from: name,
  to: name,
  takenBy: z.enum(['agent', 'orchestrator']).default('orchestrator'),
  keep: names.describe('Labels and source kinds that cross. What no fate lists is removed.'),
  remove: names,
  tombstone: names.describe('Replaced by a mark that something was there.'),
  demote: byName(name).describe('Label to the grant that its values come under.'),
  carry: names.describe('Grants that cross, with the uses that they have left.'),
  summary: z.enum(['task_outcome', 'redacted_summary']).optional().describe('Allows a summary of this kind.'),
});

export const policyFile = z
  .strictObject({
    $schema: z.string().optional().describe('For editors. It has no effect.'),
    version: count.describe('Raise it with each change.'),
    minimumVersion: count.default(1).describe('Tasks pinned to a lower version stop.'),
    tenants: setOf(tenant).min(1, 'must name a tenant'),
    initialPhase: name,
    invariants: z.array(text).default([]).describe('Instructions that hold in every phase.'),
    context,
    limits,
    laneLifetimes: z
      .strictObject({ user_visible: period, system_only: period, secret_handles: period, tool_working: period })
      .describe('How long an item of each lane lives.'),
    labels: byName(label),
    detectors: byName(detector),
    detectCredentials: z.boolean().default(true).describe('Whether well-known credential shapes are sealed.'),
    secrets: byName(secret),
    tools: byName(tool),
    localTools: byName(resultRules).describe('Tools that the agent runs itself.'),
    grants: byName(grant),
    phases: z.record(name, phase),
    edges: z.array(edge).default([]),
  })
  .meta({ title: 'Phaselock policy' });

export type PolicyFile = z.output<typeof policyFile>;
export type EdgeEntry = z.output<typeof edge>;

/** For editors. It knows shapes only: references between the parts are the compiler's to check. */
export const policyJsonSchema = (): object => z.toJSONSchema(policyFile, { io: 'input', target: 'draft-7' });
