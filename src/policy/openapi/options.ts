export interface ImportOptions {
  /** The tool's name in the policy. */
  readonly tool: string;
  /** Replaces the file's servers. */
  readonly url?: string;
  readonly clientId?: string;
  /** Replaces the file's security schemes with one bearer token. */
  readonly bearer?: boolean;
}

/** The nearest valid name. */
export const toName = (text: string): string =>
  (text.match(/[\w-]+/g) ?? [])
    .join('_')
    .replace(/^(?![A-Za-z])/, 'op_')
    .slice(0, 64);
