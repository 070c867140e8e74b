export const GUIDANCE = {
  transitions: 'AID-I-004.007-G001',
  handles: 'AID-I-004.007-G002',
  exports: 'AID-I-004.007-G003',
  sessions: 'AID-I-004.001-G001',
  resets: 'AID-I-004.001-G002',
} as const;
export type Control = keyof typeof GUIDANCE;

export type Status = 'PASS' | 'FAIL' | 'INSUFFICIENT_DATA';

/** docs/evidence.md explains each one. */
const STATUS_OF = {
  MALFORMED: 'FAIL',
  EDITED: 'FAIL',
  DROPPED: 'FAIL',
  REORDERED: 'FAIL',
  UNCOVERED: 'FAIL',
  MISSING_TASK: 'FAIL',
  FORKED: 'FAIL',
  VIOLATION: 'FAIL',
  TRUNCATED: 'INSUFFICIENT_DATA',
  ARCHIVED: 'INSUFFICIENT_DATA',
  RESTORED: 'INSUFFICIENT_DATA',
  STALE: 'INSUFFICIENT_DATA',
  UNFINISHED: 'INSUFFICIENT_DATA',
} as const;
export type FindingCode = keyof typeof STATUS_OF;

export interface Place {
  readonly file?: string;
  readonly line?: number;
  readonly task?: string;
  readonly seq?: number;
}

export interface Finding extends Place {
  readonly code: FindingCode;
  readonly status: Exclude<Status, 'PASS'>;
  /** Absent if it concerns the evidence itself, and so every guidance id. */
  readonly guidance?: string;
  readonly message: string;
}

export interface EvidenceReport {
  readonly status: Status;
  /** `checked` counts the things that the verdict rests on, and `subject` says what they are. */
  readonly guidance: {
    readonly id: string;
    readonly status: Status;
    readonly subject: string;
    readonly checked: number;
  }[];
  /** Whose evidence it was: a whole tenant's, or one task's. */
  readonly scopes: { readonly tenant: string; readonly task?: string }[];
  readonly events: number;
  readonly checkpoints: number;
  readonly tasks: number;
  /** Tasks that were open, or still being closed, when the evidence ended. */
  readonly inFlight: number;
  /** The time of the seal that ends the evidence, or of the oldest if there are several. */
  readonly completeAsOf: number | undefined;
  /** The first hundred of each code. */
  readonly findings: Finding[];
  readonly omittedFindings: number;
}

const SUBJECTS = {
  transitions: 'transitions',
  handles: 'calls',
  exports: 'exports',
  sessions: 'writes',
  resets: 'resets',
};
const LISTED_PER_CODE = 100;
const CONTROLS = Object.keys(GUIDANCE) as Control[];

const worst = (statuses: Status[]): Status =>
  (['FAIL', 'INSUFFICIENT_DATA'] as const).find((status) => statuses.includes(status)) ?? 'PASS';

/** Gathers a report in bounded memory. */
export class Tally {
  readonly counts = { events: 0, checkpoints: 0, tasks: 0, inFlight: 0 };
  readonly checked: Record<Control, number> = { transitions: 0, handles: 0, exports: 0, sessions: 0, resets: 0 };
  readonly scopes: EvidenceReport['scopes'] = [];
  completeAsOf: number | undefined;
  readonly #statuses = new Map<Control | undefined, Status>();
  readonly #findings: Finding[] = [];
  readonly #found = new Map<FindingCode, number>();
  #omitted = 0;

  find(code: FindingCode, message: string, { file, line, task, seq }: Place = {}, control?: Control): void {
    const status = STATUS_OF[code];
    this.#statuses.set(control, worst([status, this.#statusOf(control)]));
    const found = (this.#found.get(code) ?? 0) + 1;
    this.#found.set(code, found);
    if (found > LISTED_PER_CODE) this.#omitted++;
    else this.#findings.push({ code, status, guidance: control && GUIDANCE[control], message, file, line, task, seq });
  }

  report(): EvidenceReport {
    const guidance = CONTROLS.map((control) => ({
      id: GUIDANCE[control],
      status: worst([this.#statusOf(control), this.#statusOf(undefined)]),
      subject: SUBJECTS[control],
      checked: this.checked[control],
    }));
    return {
      status: worst(guidance.map(({ status }) => status)),
      guidance,
      scopes: this.scopes,
      ...this.counts,
      completeAsOf: this.completeAsOf,
      findings: this.#findings,
      omittedFindings: this.#omitted,
    };
  }

  #statusOf(control: Control | undefined): Status {
    return this.#statuses.get(control) ?? 'PASS';
  }
}

export const span = (noun: string, first: number, last: number): string =>
  first === last ? `${noun} ${first}` : `${noun}s ${first} to ${last}`;

/** Reports a violation at the present event unless the condition holds. The replay goes on either way. */
export type Expect = (holds: boolean, violation: string) => void;
