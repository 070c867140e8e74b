import type { Reason } from '../../core/reasons.js';
import type { TaskChange } from './change.js';
import { isEvidenceFull } from './snapshot.js';

const WINDOW_MS = 60_000;
const RECORDED_PER_WINDOW = 30;

/** Records a refusal. Past the rate it is only counted, so a flood cannot fill the evidence store. */
export function recordRefusal(change: TaskChange, call: string, cause: Reason): void {
  const { refusals, closure } = change.task;
  if (closure) return;
  if (change.now - refusals.windowStart >= WINDOW_MS) Object.assign(refusals, { windowStart: change.now, recorded: 0 });
  if (refusals.recorded >= RECORDED_PER_WINDOW || isEvidenceFull(change)) {
    refusals.suppressed++;
    return;
  }
  change.record({ type: 'request.refused', call, cause, suppressed: refusals.suppressed });
  refusals.recorded++;
  refusals.suppressed = 0;
}
