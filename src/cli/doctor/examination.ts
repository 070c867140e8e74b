import { hasReason, messageOf, PhaselockError } from '../../core/errors.js';

export interface Finding {
  readonly check: string;
  readonly status: 'ok' | 'warn' | 'FAIL';
  readonly detail: string;
  readonly mend?: string;
}

export interface Result<Value> {
  readonly detail: string;
  /** For later checks. */
  readonly value?: Value;
  /** What to do about something that works today. */
  readonly warning?: string | false;
}

/** A store's own words are for the operator's eyes, and its error keeps them in the cause. */
function describe(error: unknown): string {
  if (!(error instanceof PhaselockError)) return messageOf(error);
  const cause = hasReason(error, 'STORE_UNAVAILABLE') && error.cause ? `: ${messageOf(error.cause)}` : '';
  return `${error.reason}: ${error.message}${cause}`;
}

/** The checks of one role. A check that needs what a failed one should have given is left out. */
export class Examination {
  readonly findings: Finding[] = [];
  readonly #opened: { close(): unknown }[] = [];

  async check<Value>(
    check: string,
    mend: string | ((error: unknown) => string),
    run: () => Promise<Result<Value>>,
  ): Promise<Value | undefined> {
    try {
      const { detail, value, warning } = await run();
      this.findings.push(warning ? { check, status: 'warn', detail, mend: warning } : { check, status: 'ok', detail });
      return value;
    } catch (error) {
      this.findings.push({
        check,
        status: 'FAIL',
        detail: describe(error),
        mend: typeof mend === 'string' ? mend : mend(error),
      });
      return undefined;
    }
  }

  /** Closed when the examination is. */
  own<Resource extends { close(): unknown }>(resource: Resource): Resource {
    this.#opened.push(resource);
    return resource;
  }

  async close(): Promise<void> {
    for (const resource of this.#opened.reverse()) await resource.close();
  }
}
