import { quote } from '../../core/errors.js';
import { suggestName, type Path, type Problem } from '../../core/problems.js';
import { CREDENTIAL_LABEL } from '../../core/source-kinds.js';
import type { PolicyFile } from '../file/schema.js';
import type { GrantRule, Named, Policy, SecretSource } from '../policy.js';

/** A suggestion costs a pass over all names, and only so many problems are shown. */
const MAX_SUGGESTIONS = 100;

/** One policy in both its forms, and what the checks have found. Paths lead into the written form. */
export class Review {
  readonly problems: Problem[] = [];

  constructor(
    readonly file: PolicyFile,
    readonly policy: Policy,
  ) {}

  report(path: Path, message: string, suggestion?: string): void {
    this.problems.push({ path, message, suggestion });
  }

  unknown(path: Path, name: string, what: string, known: () => readonly string[]): void {
    const suggestion = this.problems.length < MAX_SUGGESTIONS ? suggestName(name, known()) : undefined;
    this.report(path, `there is no ${what} ${quote(name)}`, suggestion);
  }

  /** Follows a reference, and reports one that leads nowhere. */
  find<T>(path: Path, name: string, what: string, among: Named<T>): T | undefined {
    if (Object.hasOwn(among, name)) return among[name];
    this.unknown(path, name, what, () => Object.keys(among));
    return undefined;
  }

  label(path: Path, name: string): void {
    if (name !== CREDENTIAL_LABEL) this.find(path, name, 'label', this.policy.labels);
  }

  /** Follows a reference to a grant whose value must arrive in one particular way. */
  grantFrom(path: Path, name: string, from: SecretSource['from']): GrantRule | undefined {
    const rule = this.find(path, name, 'grant', this.policy.grants);
    const source = rule && this.policy.secrets[rule.secret];
    if (source && source.from !== from) {
      this.report(
        path,
        `the secret of ${quote(name)} is from ${source.from}`,
        `name a grant whose secret is "from: ${from}"`,
      );
    }
    return rule;
  }
}
