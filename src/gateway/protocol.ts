import type { VerifiedArguments } from '../policy/arguments.js';
import type { Credentials } from './credentials/inject.js';
import type { Text } from './egress/decode.js';
import type { Egress } from './egress/egress.js';
import type { ReplyHead, Withheld } from './egress/exchange.js';
import type { StartGate } from './start-gate.js';

/** What a protocol needs to make one call. It passes `gate` with the one request that can have an effect. */
export interface ToolCall {
  readonly reservation: string;
  readonly draft: VerifiedArguments;
  readonly credentials: Credentials;
  readonly egress: Egress;
  readonly gate: StartGate;
}

/** The tool's answer, not scrubbed yet. */
export interface ToolAnswer {
  readonly succeeded: boolean;
  readonly head: ReplyHead;
  readonly body: Text | Withheld;
}

/** The JSON body or the MCP arguments, with the secrets in their places. */
export const jsonOf = ({ draft, credentials }: ToolCall): string =>
  draft.json
    .map((part) => (typeof part === 'string' ? part : JSON.stringify(credentials.reveal(part.secret))))
    .join('');
