// The three ways into a transition: a token for an edge, a token for a reset, or a request for an edge.
import { randomId, sha256 } from '../../core/digest.js';
import { fail, quote } from '../../core/errors.js';
import { shortText } from '../../core/request-fields.js';
import { errorOf } from '../../core/verdict.js';
import type {
  ApplyRequest,
  RequestEdgeRequest,
  ResetRequest,
  TransitionResult,
} from '../../gen/phaselock/v1/sidecar.js';
import type { Standing } from '../authority.js';
import { currentStanding, mayBeRewritten, retryingConflicts } from '../loading.js';
import type { Work } from '../parts.js';
import { attemptTransition, type Request } from './attempts.js';
import { effectOf, LAST_TURN, planEdge, planReset, type Plan, type Summary } from './planning.js';

/** The broker may wait for calls in flight, for as long as the policy says. */
const ASK_TIMEOUT_MS = 60 * 60_000;

const requestId = (given: string): string => shortText('request_id', given, { max: 128, optional: true }) || randomId();

const withToken = (token: string, given: string, reset: boolean): Request => ({
  token: shortText('token', token),
  id: requestId(given),
  reset,
});

export async function apply(work: Work, { token, summary, requestId: given }: ApplyRequest): Promise<TransitionResult> {
  return consume(work, withToken(token, given, false), summary);
}

export async function reset(work: Work, { token, requestId: given }: ResetRequest): Promise<TransitionResult> {
  return consume(work, withToken(token, given, true), '');
}

/** `planned` is used if it still fits what the token is for. */
function consume(work: Work, request: Request, summary: Summary, planned?: Plan): Promise<TransitionResult> {
  const planFor = async (standing: Standing): Promise<Plan | undefined> => {
    const { pending } = standing.task;
    const usable = pending?.stage === 'ISSUED' || (pending?.stage === 'LEASED' && standing.attempt === request.id);
    if (!usable || pending.tokenDigest !== sha256(request.token) || pending.reset !== request.reset) return undefined;
    const { toPhase, policyDigest } = pending;
    if (pending.reset) return planReset(work, standing, toPhase, policyDigest);
    if (planned?.source?.digest === standing.head.digest && planned.rules.policy.digest === policyDigest)
      return planned;
    return planEdge(work, standing, toPhase, policyDigest, summary);
  };
  return work.sessions.inTurn(work.authority.session, async () => {
    const standing = await currentStanding(work);
    const makePlan = () =>
      retryingConflicts(async (tries) => planFor(tries === 0 ? standing : await currentStanding(work)));
    return attemptTransition(work, standing, request, makePlan);
  });
}

/** The edge is worked out first, so a summary that would be refused does not freeze the task. */
export async function requestEdge(
  work: Work,
  { toPhase, summary: text, summaryFromLastTurn, requestId: given }: RequestEdgeRequest,
): Promise<TransitionResult> {
  const { authority, sessions } = work;
  shortText('to_phase', toPhase);
  if (text && summaryFromLastTurn) fail('INVALID_REQUEST', 'give either summary or summary_from_last_turn');
  const summary = summaryFromLastTurn ? LAST_TURN : text;
  // The same id for another edge is another request.
  const id = sha256(`${toPhase} ${requestId(given)}`);
  const asked = await retryingConflicts(async () => {
    const plan = await sessions.inTurn(authority.session, async () => {
      const standing = await currentStanding(work);
      if (standing.attempt === id) return undefined;
      assertMayAsk(standing);
      return planEdge(work, standing, toPhase, standing.newestPolicyDigest, summary);
    });
    if (!plan) return { token: '' };
    // Outside the session's turn, because the broker waits for results that need it.
    const terms = { revision: plan.source?.header.revision ?? 0, policyDigest: plan.rules.policy.digest };
    const { token } = await authority.ask(
      'askEdge',
      { toPhase, effect: effectOf(plan), summary: plan.summaryToApprove ?? '', ...terms },
      ASK_TIMEOUT_MS,
    );
    if (!token) fail('APPROVAL_PENDING', `the edge to ${quote(toPhase)} needs approval; ask again until it is decided`);
    return { token, plan };
  });
  return consume(work, { token: asked.token, id, reset: false }, summary, asked.plan);
}

/** The context may be unreadable while another attempt is at work on it, so this is refused before it is read. */
function assertMayAsk(standing: Standing): void {
  const { blocked, task } = standing;
  const leased = task.pending?.stage === 'LEASED' || mayBeRewritten(standing);
  if (blocked && (leased || task.pending?.reset || task.state === 'CLOSED' || task.state === 'QUARANTINED'))
    throw errorOf(blocked);
}
