import { toPhaselockError } from '../core/errors.js';
import { errorOf, PASS, verdictOf } from '../core/verdict.js';
import type { DescribeResponse } from '../gen/phaselock/v1/sidecar.js';
import { currentStanding, load, mayBeRewritten, retryingConflicts, rulesOf } from './loading.js';
import type { Work } from './parts.js';

/** A context that cannot be read is part of the answer, not a failure of the call. */
export function describe(work: Work): Promise<DescribeResponse> {
  const attempt = async (): Promise<DescribeResponse> => {
    const standing = await currentStanding(work, true);
    const { task, blocked } = standing;
    try {
      if (blocked && (blocked.reason !== 'TRANSITION_PENDING' || mayBeRewritten(standing))) throw errorOf(blocked);
      const rules = await rulesOf(work, standing);
      const { size } = (await load(work, standing, { rules })).context;
      const withInstructions = (of: typeof size) => ({ ...of, tokens: of.tokens + rules.instructionTokens });
      return { task, size: withInstructions(size), limits: withInstructions(rules.room), contextVerdict: PASS };
    } catch (thrown) {
      const error = toPhaselockError(thrown);
      if (error.reason === 'REVISION_CONFLICT' || error.reason === 'INTERNAL') throw thrown;
      return { task, size: undefined, limits: undefined, contextVerdict: verdictOf(error) };
    }
  };
  return work.sessions.inTurn(work.authority.session, () => retryingConflicts(attempt));
}
