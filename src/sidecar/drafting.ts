import { Intake } from '../context/intake.js';
import type { Rules } from '../context/rules.js';
import { ahead } from '../core/meanwhile.js';
import { sealer } from '../core/seal.js';
import type { Loaded } from './loading.js';
import type { Work } from './parts.js';
import type { OpenContext } from './sessions.js';

/** Longer text waits for the broker, so that a request which it refuses costs little. */
const MAX_LENGTH = 16 * 1024;

/** Gives a filled intake for a context that has been loaded. */
export type Drafting = (loaded: Loaded) => Promise<Intake>;

/**
 * Has `fill` scan and count against the cached context while the broker is asked. That work, or its refusal, is used once,
 * and only if what is loaded turns out to be this very revision under these very rules. Otherwise it is done again.
 */
export function draftAhead(
  { sessions, trusted, authority }: Work,
  length: number,
  fill: (intake: Intake) => Promise<unknown>,
): Drafting {
  async function draft({ context, header, key }: OpenContext, rules: Rules): Promise<Intake> {
    const intake = new Intake(context, header, rules, { seal: sealer(trusted, authority.session), key });
    await fill(intake);
    return intake;
  }
  // Held weakly, so that a slow tool call keeps no context in memory after its epoch has ended.
  const early = new WeakMap<OpenContext, { digest: string; rules: Rules; intake: Promise<Intake> }>();
  function startEarly(open: OpenContext | undefined): void {
    if (!open?.rules) return;
    const { digest, rules } = open;
    early.set(open, { digest, rules, intake: ahead(() => draft(open, rules)) });
  }
  if (length <= MAX_LENGTH) startEarly(sessions.get(authority.session));
  return ({ open, rules }) => {
    const made = early.get(open);
    early.delete(open);
    return made?.digest === open.digest && made.rules === rules ? made.intake : draft(open, rules);
  };
}
