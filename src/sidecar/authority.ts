import { fail, PhaselockError } from '../core/errors.js';
import type { KeyRing } from '../core/keys.js';
import type { EventType } from '../evidence/events.js';
import { verifyReceipt, type VerifiedReceipt } from '../evidence/receipt.js';
import { scopeDigest } from '../evidence/statements.js';
import type * as Wire from '../gen/phaselock/v1/authority.js';
import type { Task } from '../gen/phaselock/v1/common.js';
import type { Client } from '../rpc/client.js';

export type BrokerClient = Client<Wire.AuthorityServiceDefinition>;

export interface Standing extends Wire.Standing {
  readonly task: Task;
  readonly head: Wire.Head;
}

type TaskMethod = Exclude<keyof BrokerClient, 'getPolicy' | 'listChores' | 'readClock'>;
type RequestOf<Method extends TaskMethod> = Omit<Parameters<BrokerClient[Method]>[0], 'subject'>;

const fromBroker = new WeakSet<PhaselockError>();

/** The broker records its own refusals; the sidecar reports only the rest. */
export const cameFromBroker = (error: PhaselockError): boolean => fromBroker.has(error);

/** The broker, as it concerns one session: for an agent with a ticket, or for the sidecar itself. */
export class Authority {
  readonly session: string;
  readonly agent: string;

  constructor(
    private readonly broker: BrokerClient,
    private readonly trusted: KeyRing,
    private readonly subject: Wire.Subject,
    private readonly ticket = '',
  ) {
    this.session = subject.session;
    this.agent = subject.agent;
  }

  async ask<Method extends TaskMethod>(
    method: Method,
    request: RequestOf<Method>,
    timeoutMs?: number,
  ): Promise<Awaited<ReturnType<BrokerClient[Method]>>> {
    const send = this.broker[method] as (request: object, options: object) => ReturnType<BrokerClient[Method]>;
    try {
      return await send({ subject: this.subject, ...request }, { ticket: this.ticket, timeoutMs });
    } catch (error) {
      if (error instanceof PhaselockError) fromBroker.add(error);
      throw error;
    }
  }

  /** `keyEpoch` is the epoch whose key the caller has. */
  async check(keyEpoch = 0, withDetails = false): Promise<Standing> {
    return this.standing((await this.ask('check', { keyEpoch, withDetails })).standing);
  }

  standing(standing: Wire.Standing | undefined): Standing {
    if (standing?.task?.session !== this.session || !standing.head) {
      fail('RECEIPT_INVALID', "the broker's answer is about another task");
    }
    return standing as Standing;
  }

  /** A receipt of this session. Whether it says what was asked for is left to the caller. */
  receipt<Type extends EventType>(jws: string, ...types: Type[]): VerifiedReceipt<Type> {
    const receipt = verifyReceipt(jws, this.trusted, ...types);
    if (receipt.event.session !== this.session) fail('RECEIPT_INVALID', 'the receipt is for another task');
    return receipt;
  }
}

export const scopeOf = ({ task }: Standing): string => scopeDigest(task);
