// One HTTP request and its reply, within a deadline and a size cap.
import type { Dispatcher } from 'undici';
import { PhaselockError } from '../../core/errors.js';
import type { Tool } from '../../policy/policy.js';

export interface WireRequest {
  readonly method: string;
  /** With the query, encoded. It is sent as it stands. */
  readonly path: string;
  /** Names are in lower case. */
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string;
}

export interface ReplyHead {
  readonly status: number;
  readonly headers: Readonly<Record<string, string | string[] | undefined>>;
}

/** Stands for a body that cannot be passed on. No part of such a body is: it could end in half a secret. */
export class Withheld {
  /** `why` completes "The tool's reply is not shown because". */
  constructor(readonly why: string) {}
}

export interface RawReply extends ReplyHead {
  /** As it came, perhaps compressed. */
  readonly body: Buffer | Withheld;
}

export interface ExchangeOptions {
  /** Replaces the tool's cap, for a reply that is not the tool's result. */
  readonly maxBytes?: number;
  /** Runs just before the first byte is written. If it throws, none is. */
  readonly beforeSend?: () => void;
  /** Sees each chunk of the body, and returns true if the rest is not needed. */
  readonly onChunk?: (chunk: Buffer, head: ReplyHead) => boolean;
}

export const isSuccess = ({ status }: ReplyHead): boolean => status >= 200 && status < 300;

export const headerOf = ({ headers }: ReplyHead, name: string): string | undefined =>
  Object.hasOwn(headers, name) ? [headers[name]].flat().join(', ') : undefined;

export const tooLarge = (limit: number): Withheld => new Withheld(`it is larger than the limit of ${limit} bytes`);

/** undici writes a header one byte for each character. */
const asBytes = (value: string): string => (/[^ -~]/.test(value) ? Buffer.from(value).toString('latin1') : value);

/** An error's own text may quote the URL or the reply, so only its code is kept. */
function describe(error: Error): PhaselockError {
  if (error instanceof PhaselockError) return error;
  const { code } = error as NodeJS.ErrnoException;
  const named = typeof code === 'string' && /^[A-Z][A-Z\d_]{2,63}$/.test(code);
  return new PhaselockError('TOOL_UNAVAILABLE', `the connection failed${named ? ` (${code})` : ''}`);
}

/** Resolves if a status line arrives, whatever becomes of the body. The timeout starts again once it is connected. */
export function exchange(
  dispatcher: Dispatcher,
  { method, path, headers, body }: WireRequest,
  { timeout, maxReplyBytes }: Pick<Tool, 'timeout' | 'maxReplyBytes'>,
  { maxBytes = maxReplyBytes, beforeSend, onChunk }: ExchangeOptions = {},
): Promise<RawReply> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    let head: ReplyHead | undefined;
    let running: Dispatcher.DispatchController | undefined;
    let over = false;

    const end = (content: Buffer | Withheld, error?: Error) => {
      over = true;
      clearTimeout(timer);
      if (head) resolve({ body: content, ...head });
      else reject(describe(error ?? new Error()));
    };
    const abandon = (content: Buffer | Withheld, error = new Error('abandoned')) => {
      end(content, error);
      running?.abort(error);
    };
    const timer = setTimeout(() => {
      const late = new PhaselockError('TOOL_UNAVAILABLE', `no answer came within ${timeout} ms`);
      abandon(new Withheld(`it did not end within ${timeout} ms`), late);
    }, timeout);

    const flat = Object.entries(headers).flatMap(([name, value]) => [name, asBytes(value)]);
    dispatcher.dispatch(
      { method, path, headers: flat, body, idempotent: false },
      {
        onRequestStart(controller) {
          if (over || running) return controller.abort(new Error('abandoned'));
          running = controller;
          beforeSend?.();
          timer.refresh();
        },
        onResponseStart(_controller, status, received) {
          if (status >= 200) head = { status, headers: received };
        },
        onResponseData(_controller, chunk) {
          size += chunk.length;
          if (size > maxBytes) return abandon(tooLarge(maxBytes));
          chunks.push(chunk);
          if (head && onChunk?.(chunk, head)) abandon(Buffer.concat(chunks));
        },
        onResponseEnd: () => end(Buffer.concat(chunks)),
        onResponseError: (_controller, error) => end(new Withheld('it was cut short'), error),
      },
    );
  });
}
