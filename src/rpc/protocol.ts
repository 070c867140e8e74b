// What client and server agree on, beside the proto files.
import { PhaselockError } from '../core/errors.js';
import type { MessageType } from './codec.js';

export const EXCHANGE_PATH = '/phaselock.v1.BatchService/Exchange';
export const TICKET_HEADER = 'phaselock-ticket';
export const REASON_HEADER = 'phaselock-reason';
export const MESSAGE_BYTES_HEADER = 'phaselock-message-bytes';

/** A batch takes frames until it is this large, so it exceeds its last frame by no more. */
export const BATCH_BYTES = 64 * 1024;
/** More than a frame's tags, lengths, id and method name. */
export const FRAME_OVERHEAD = 128;
/** No call lasts longer, whatever its deadline. */
export const MAX_CALL_MS = 3_600_000;

export interface MethodDefinition {
  readonly name: string;
  readonly requestType: MessageType;
  readonly responseType: MessageType;
  readonly options: { readonly idempotencyLevel?: string };
}

/** A ts-proto generic definition whose methods are all unary. */
export interface ServiceDefinition {
  readonly fullName: string;
  readonly methods: Readonly<Record<string, MethodDefinition>>;
}

export type RequestOf<Method extends MethodDefinition> = ReturnType<Method['requestType']['decode']>;
export type ResponseOf<Method extends MethodDefinition> = ReturnType<Method['responseType']['decode']>;

export const pathOf = (service: ServiceDefinition, method: MethodDefinition): string =>
  `/${service.fullName}/${method.name}`;

export const tooLarge = (messageBytes: number): PhaselockError =>
  new PhaselockError('LIMIT_EXCEEDED', `the request is larger than ${messageBytes} bytes`);

/** Such as `GatewayService/Execute`, for metrics, logs and spans. */
export const labelOf = (path: string): string => path.slice(path.lastIndexOf('.') + 1);
