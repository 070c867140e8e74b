// The compiled policy: what a bundle holds and what the daemons read. Durations are in milliseconds and sizes in bytes.
// Named things are in records without a prototype, so any text is safe to look up.
import { fail, quote } from '../core/errors.js';
import type { Lane, SourceKind } from '../core/source-kinds.js';

export type Named<T> = Readonly<Record<string, T>>;
export type Fate = 'keep' | 'remove' | 'tombstone' | 'demote';
export type TokenizerName = 'o200k_base' | 'cl100k_base' | 'utf8_bytes';

export interface Policy {
  readonly schema: 'phaselock.policy.v1';
  readonly version: number;
  /** Once this policy is the newest, tasks pinned below this version stop: the emergency stop. */
  readonly minimumVersion: number;
  readonly tenants: readonly string[];
  readonly initialPhase: string;
  /** Instructions that hold in every phase. */
  readonly invariants: readonly string[];
  readonly context: ContextRules;
  readonly limits: Limits;
  readonly laneLifetimes: Readonly<Record<Lane, number>>;
  readonly labels: Named<Label>;
  readonly detectors: Named<Detector>;
  /** Whether well-known credential shapes are sealed on the way in. True unless the file says otherwise. */
  readonly detectCredentials: boolean;
  readonly secrets: Named<SecretSource>;
  readonly tools: Named<Tool>;
  /** The operations of all tools. Their names are what the model calls, and differ from those of local tools. */
  readonly operations: Named<Operation>;
  /** Tools that the agent runs itself, and whose results it appends. */
  readonly localTools: Named<ResultRules>;
  readonly grants: Named<GrantRule>;
  readonly phases: Named<Phase>;
  readonly edges: readonly Edge[];
}

export interface ContextRules {
  readonly tokenizer: TokenizerName;
  /** Identifies the tokenizer's behaviour. The compiler fills it in. */
  readonly tokenizerDigest: string;
  readonly lifetime: number;
  /** Whether each write starts the lifetime again. */
  readonly refreshOnWrite: boolean;
  readonly pinFirstRequest: boolean;
  /** Messages and tokens count what the model sees, instructions included in the tokens. Items and bytes count all. */
  readonly maxMessages: number;
  readonly maxTokens: number;
  readonly maxItems: number;
  readonly maxBytes: number;
  readonly maxItemBytes: number;
  /** An append that overflows a limit evicts down to this percentage of it. */
  readonly evictToPercent: number;
  /** Images and files. Each counts as `tokensEach`. Absent: none are accepted. */
  readonly attachments?: { readonly mediaTypes: readonly string[]; readonly tokensEach: number };
}

export interface Limits {
  readonly taskLifetime: number;
  readonly ticketLifetime: number;
  readonly tokenLifetime: number;
  readonly leaseLifetime: number;
  /** How long a transition waits for calls in flight. */
  readonly callDrain: number;
  readonly maxGrants: number;
  /** Live handles of one task. */
  readonly maxHandles: number;
  readonly handleAllocationAttempts: number;
  readonly maxArgumentBytes: number;
}

export interface Label {
  readonly description?: string;
  /** Whose values may become grants: `user_request`, `privileged_intermediate`, operations and local tools. */
  readonly demoteFrom: readonly string[];
}

export interface Detector {
  /** RE2 syntax. */
  readonly pattern: string;
  readonly label: string;
  /** `label` leaves the match readable until an edge takes it. `seal` takes it out before anything is stored. */
  readonly action: 'label' | 'seal';
}

export type SecretSource =
  /** A mounted file or a Vault entry. `{tenant}` in the path stands for the task's tenant. */
  | { readonly from: 'manager'; readonly path: string; readonly field?: string; readonly version: number | 'latest' }
  /** A value that an edge demotes, that the agent puts into a slot, or that an operation captures from its reply. */
  | { readonly from: 'demotion' | 'put' | 'capture' };

/** Where a secret goes in a request. */
export type Injection = { readonly secret: string } & (
  | { readonly as: 'bearer' }
  | { readonly as: 'header'; readonly name: string; readonly prefix?: string }
  /** The secret is the password or, without `username`, `user:password`. */
  | { readonly as: 'basic'; readonly username?: string }
  | { readonly as: 'query' | 'form'; readonly name: string }
  /** Into the JSON body or, for an MCP tool, the arguments. */
  | { readonly as: 'json'; readonly pointer: string }
  /** The secret is the client secret. */
  | {
      readonly as: 'oauth2';
      readonly tokenUrl: string;
      readonly clientId: string;
      readonly clientAuth: 'basic' | 'body';
      readonly scope?: string;
      readonly audience?: string;
    }
  /** The secret is JSON with `accessKeyId`, `secretAccessKey` and perhaps `sessionToken`. */
  | { readonly as: 'sigv4'; readonly region: string; readonly service: string }
  /** The secret is PEM: the certificate chain and its private key. */
  | { readonly as: 'clientCertificate' }
);

/** One audience: an origin that the gateway may call. */
export interface Tool {
  readonly protocol: 'http' | 'mcp';
  /** The origin, with a base path or the MCP endpoint. */
  readonly url: string;
  /** PEM roots that replace the system's. */
  readonly ca?: string;
  readonly allowPlaintext: boolean;
  /** CIDR ranges that the name may resolve to besides public addresses. A loopback URL needs none. */
  readonly allowAddresses: readonly string[];
  readonly timeout: number;
  readonly maxReplyBytes: number;
}

export interface ResultRules {
  /** A held result goes to the tool_working lane: neither the model nor the agent reads it. */
  readonly visibility: 'model' | 'held';
  readonly labels: readonly string[];
  /** JSON pointer to label. A `*` segment matches every member or element. */
  readonly fields: Named<string>;
}

export interface Operation {
  readonly tool: string;
  readonly description: string;
  /** JSON Schema (2020-12) of the arguments, an object. */
  readonly arguments: Readonly<Record<string, unknown>>;
  readonly request: HttpRequest | { readonly protocol: 'mcp'; readonly name: string };
  /** The tool's injections, then the operation's own. Never empty; a call needs one handle per distinct secret. */
  readonly inject: readonly Injection[];
  /** Whether a call with an unknown outcome leaves the operation open to further calls. */
  readonly safeToRepeat: boolean;
  readonly result: ResultRules & {
    /** Reply headers that come back, in lower case. */
    readonly headers: readonly string[];
    /** JSON pointers, `*` allowed, that are taken out of the reply. */
    readonly omit: readonly string[];
    /** JSON pointer to the grant under which that field is sealed. */
    readonly capture: Named<string>;
  };
}

export interface HttpRequest {
  readonly protocol: 'http';
  readonly method: 'GET' | 'HEAD' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  /** Below the tool's URL. `{name}` is one argument, kept within one segment. */
  readonly path: string;
  /** Arguments that go in the query. */
  readonly query: readonly string[];
  /** Header name to a template of text and `{name}` arguments. */
  readonly headers: Named<string>;
  /** How the arguments that are left are sent. With `none` they go in the query too. */
  readonly body: 'json' | 'form' | 'none';
  /** The header that carries the reservation id. */
  readonly idempotencyHeader?: string;
}

export interface GrantRule {
  readonly secret: string;
  /** The audience. */
  readonly tool: string;
  readonly operations: readonly string[];
  /** Per grant, in one epoch. */
  readonly uses: number;
  /** Over all grants made from this rule in a task. No edge or reset refills it. */
  readonly usesPerTask: number;
  readonly lifetime: number;
}

export interface Phase {
  readonly instructions: string;
  /** The kinds that may exist in this phase. Handles always may. */
  readonly sourceKinds: readonly SourceKind[];
  /** Rules whose secret is from the manager are granted on entry; the others when their value arrives. */
  readonly grants: readonly string[];
  readonly localTools: readonly string[];
  readonly handleLifetime: number;
}

export interface Edge {
  readonly from: string;
  readonly to: string;
  /** The orchestrator may take any edge. For one that is not the agent's, the agent can ask for approval. */
  readonly takenBy: 'agent' | 'orchestrator';
  /** By label or source kind. What is not listed is removed. */
  readonly fates: Named<Fate>;
  /** For each demoted label, the grant rule that its values come under. */
  readonly demoteTo: Named<string>;
  /** Grant rules whose grants cross, with the uses that they have left. */
  readonly carry: readonly string[];
  /** The kind of the summary that may be given with the transition. */
  readonly summary?: 'task_outcome' | 'redacted_summary';
}

export const findEdge = (policy: Policy, from: string, to: string): Edge | undefined =>
  policy.edges.find((edge) => edge.from === from && edge.to === to);

/** The invariants, then the phase's own instructions. */
export const instructionsOf = (policy: Policy, phase: Phase): string =>
  [...policy.invariants, phase.instructions].join('\n\n');

/** The secrets that one call needs, each once. */
export const secretsOf = (operation: Operation): string[] => [
  ...new Set(operation.inject.map((injection) => injection.secret)),
];

export const requireEdge = (policy: Policy, from: string, to: string): Edge =>
  findEdge(policy, from, to) ?? fail('EDGE_NOT_ALLOWED', `the policy has no edge from ${quote(from)} to ${quote(to)}`);

/** The grant that a demoted value gets: its rule's name and the id of the item that stands for it. */
export const demotedGrantName = (rule: string, itemId: number): string => `${rule}.${itemId}`;
