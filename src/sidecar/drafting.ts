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
  const cached = sessions.get(authority.session);
  const { digest, rules: lastRules } = cached ?? {};
  let early = cached && lastRules && length <= MAX_LENGTH ? ahead(() => draft(cached, lastRules)) : undefined;
  return ({ open, rules }) => {
    const usable = open === cached && open.digest === digest && rules === lastRules ? early : undefined;
    early = undefined;
    return usable ?? draft(open, rules);
  };
}
